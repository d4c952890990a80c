# @package learner
defaults:
  - network
  - _self_

activation: relu  # tanh, relu, elu or silu
critics: 2  # of SAC and TD3
pessimism: 1  # how far their value lies from their mean toward the lowest
critic_sizes: null  # their dense layers; by default hidden_sizes
critic_layer_norm: true  # normalizes those layers, which keeps values from running away
normalize_observations: auto  # true, unless init_policy was trained without
normalize_rewards: true  # they are divided by their typical size
batch_size: 256  # transitions for each gradient step
n_step: 1  # rewards that a target adds up before it takes the critic's value
buffer_size: 500_000  # transitions (or large frames), for the whole population
prefill_steps: 4096  # transitions by a random policy, before training
