# @package _global_
# A simulator's steps are dear, so each is learned from more often. Held actions and returns of
# several steps find a reward that is far from the start.
population: 4
fitness_episodes: 8
cooldown: 0.4
learner:
  hidden_sizes: [128, 128]
  batch_size: 128
  prefill_steps: 1024
  n_step: 3
  exploration_steps: 20_000
