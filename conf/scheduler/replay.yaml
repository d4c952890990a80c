# @package _global_
scheduler:
  name: replay
  run: null  # the folder of a finished run
  schedule: null  # read from that run, or written out: {lr: [1.0e-3, 5.0e-4]}

# Those of the recorded run, unless they are set.
generations: null
steps_per_generation: null
