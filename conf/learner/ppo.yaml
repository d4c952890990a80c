# @package _global_
defaults:
  - parts/network@learner
  - _self_
  - /scheduler: auto

population: 16
generations: 30
steps_per_generation: 10
warmup_generations: 2

# Searchable: lr, discount, gae_lambda, clip, entropy_weight, value_weight, max_grad_norm.
# Setting one here or on the command line fixes it.
learner:
  name: ppo
  kind: ppo
  num_envs: 16
  rollout_length: 32
  epochs: 4
  minibatch_size: 128
  memory_size: 0  # more makes the networks recurrent
  normalize_observations: true
  normalize_advantages: true
  normalize_rewards: true
  default_space:
    lr: {low: 1.0e-4, high: 5.0e-3, scale: log}
    discount: {low: 0.9, high: 0.999, scale: one_minus_log}
    gae_lambda: {low: 0.8, high: 0.99, scale: one_minus_log}
    clip: {low: 0.1, high: 0.4}
    entropy_weight: {low: 1.0e-4, high: 3.0e-2, scale: log}
