# @package _global_
# 16 candidates × 1 episode, 8 of them × 100 updates, each on its own batches.
defaults:
  - override /learner: cem_rl
  - override /env: pendulum

study: bench
generations: 10
fitness_episodes: 1
fitness_rounds: 1
first_draw: uniform
champion: {finalists: 1, history: false}
eval: {every: 0}
learner:
  hidden_sizes: [64, 64]
  candidates: 16
  updates: 100
  batch_size: 256
  buffer_size: 1_000_000
  prefill_steps: 0
  warmup_steps: 0
  critic_layer_norm: false
  normalize_observations: false
  normalize_rewards: false
