# @package _global_
# Short generations, which suit a task that is learned in seconds.
steps_per_generation: 2
eval:
  every: 1
