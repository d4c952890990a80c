# @package _global_
defaults:
  - _self_
  - /scheduler: auto

population: 16
generations: 30
steps_per_generation: 10
warmup_generations: 2

# Its hyperparameters are those that its `Learner` or `Trainer` names. Search them with `space`.
learner:
  name: custom
  kind: custom
  factory: ???  # module.function or module.TrainerClass, found from the working folder
  params: {}  # its keyword arguments
