# @package _global_
# 16 members × 10 × (16 envs × 32 steps, 4 epochs, minibatch 128), then 16 fitness episodes each.
defaults:
  - override /learner: ppo
  - override /env: cartpole
  - override /scheduler: pbt

study: bench
population: 16
generations: 10
steps_per_generation: 10
warmup_generations: 1
fitness_episodes: 16
fitness_rounds: 1
first_draw: uniform
champion: {finalists: 1, history: false}
eval: {every: 0}
learner:
  hidden_sizes: [64, 64]
  activation: relu
  num_envs: 16
  rollout_length: 32
  epochs: 4
  minibatch_size: 128
  normalize_observations: false
  normalize_advantages: false
  normalize_rewards: false
