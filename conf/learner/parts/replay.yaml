# @package learner
defaults:
  - network
  - _self_

activation: relu
normalize_observations: false
batch_size: 256
buffer_size: 500_000  # transitions, for the whole population
prefill_steps: 4096  # by a random policy
