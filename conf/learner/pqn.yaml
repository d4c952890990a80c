# @package _global_
defaults:
  - parts/network@learner
  - _self_
  - /scheduler: auto

population: 8
generations: 30
steps_per_generation: 10
warmup_generations: 2
cooldown: 0.4

# Searchable: lr, discount, q_lambda, epsilon, max_grad_norm, epochs.
learner:
  name: pqn
  kind: pqn
  num_envs: 32  # each member's environments
  rollout_length: 32  # steps in each of them before an update
  epochs: 2  # passes over those transitions
  minibatch_size: 128  # transitions for each gradient step
  memory_size: 0  # above 0, the size of a GRU
  exploration_steps: 100_000  # a member's first steps, in which the share of random actions falls from 1 to epsilon
  activation: relu
  layer_norm: true
  normalize_observations: true  # by a running mean and variance
  normalize_rewards: true  # by the deviation of the discounted return
  default_space:
    lr: {low: 1.0e-4, high: 3.0e-3, scale: log}
    discount: {low: 0.95, high: 0.999, scale: one_minus_log}
    q_lambda: {low: 0.3, high: 0.95, scale: one_minus_log}
    epsilon: {low: 0.003, high: 0.1, scale: log}
