# @package _global_
defaults:
  - replay@learner
  - _self_
  - /scheduler: auto

population: 8
generations: 30
steps_per_generation: 25
warmup_generations: 3

learner:
  kind: off_policy
  num_envs: 4  # each member's environments
  rollout_length: 4  # steps in each of them before the updates
  updates: 8  # per step; or per_step, for one per environment step
  exploration_steps: 0  # the run's first steps of each member, in which random actions are held, ever more rarely and briefly
  default_space:
    lr: {low: 3.0e-4, high: 3.0e-3, scale: log}
    discount: {low: 0.95, high: 0.995, scale: one_minus_log}
    tau: {low: 3.0e-3, high: 3.0e-2, scale: log}
