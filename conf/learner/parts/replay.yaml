# @package learner
defaults:
  - network
  - _self_

activation: relu  # tanh, relu, elu or silu
normalize_observations: auto  # true, unless init_policy was trained without
normalize_rewards: true  # they are divided by their typical size
batch_size: 256  # transitions for each gradient step
buffer_size: 500_000  # transitions, for the whole population
prefill_steps: 4096  # transitions by a random policy, before training
