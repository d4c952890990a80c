# @package _global_
# A simulator's steps are dear, so each is learned from more often, by wider critics.
population: 4
fitness_episodes: 8
learner:
  num_envs: 1
  rollout_length: 8
  batch_size: 128
  prefill_steps: 2048
  critic_sizes: [128, 128]
  n_step: 2
