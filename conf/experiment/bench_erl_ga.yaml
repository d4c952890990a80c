# @package _global_
# 16 candidates and the agent × 1 episode, 200 updates.
defaults:
  - override /learner: erl_ga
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
  updates: 200
  batch_size: 256
  buffer_size: 1_000_000
  prefill_steps: 0
  warmup_steps: 0
  injection_interval: 1
  elite_fraction: 0.25
  critic_layer_norm: false
  normalize_observations: false
  normalize_rewards: false
