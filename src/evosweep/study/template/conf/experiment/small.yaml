# @package _global_
# A budget of seconds. Without it, the learner brings its own.
population: 8
generations: 10
steps_per_generation: 2
eval:
  every: 2
