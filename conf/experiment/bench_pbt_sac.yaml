# @package _global_
# 8 members × 100 × (2 environment steps, 1 update), then 16 fitness episodes each.
defaults:
  - override /learner: sac
  - override /env: pendulum
  - override /scheduler: pbt

study: bench
population: 8
generations: 10
steps_per_generation: 100
warmup_generations: 1
fitness_episodes: 16
fitness_rounds: 1
first_draw: uniform
champion: {finalists: 1, history: false}
eval: {every: 0}
learner:
  hidden_sizes: [64, 64]
  num_envs: 1
  rollout_length: 2
  updates: 1
  batch_size: 256
  buffer_size: 1_000_000
  prefill_steps: 4096
  critic_layer_norm: false
  normalize_observations: false
  normalize_rewards: false
