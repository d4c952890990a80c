# @package _global_
# A simulator's steps are dear, so there are fewer members. Each takes 600,000 of them, in rollouts
# that are long enough for a reward that comes late.
population: 4
steps_per_generation: 10
fitness_episodes: 8
learner:
  rollout_length: 128
