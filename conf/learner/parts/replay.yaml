# @package learner
defaults:
  - network
  - _self_

activation: relu
normalize_observations: auto  # true, unless a stored run or init_policy was trained without
normalize_rewards: auto  # true, unless a stored run was trained without
batch_size: 256
buffer_size: 500_000  # transitions, for the whole population
prefill_steps: 4096  # by a random policy
