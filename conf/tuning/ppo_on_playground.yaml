# @package _global_
# Few members with many steps each. The control suite's episodes never end early, so with short
# rollouts a member sees few starts, and settles for a poor habit.
population: 4
learner:
  rollout_length: 128
  minibatch_size: 256
