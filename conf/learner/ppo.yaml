# @package _global_
defaults:
  - parts/network@learner
  - _self_
  - /scheduler: auto

population: 16  # how many members train; with the default scheduler, the most
generations: 30  # how often they train and are scored; raising it continues a finished run
steps_per_generation: 10  # the learner's steps between two scorings
warmup_generations: 2  # nobody inherits after these first ones
cooldown: 0.4  # the last share of the run, in which lr falls linearly to 0

# Searchable: lr, discount, gae_lambda, clip, entropy_weight, value_weight, max_grad_norm.
# Setting one here or on the command line fixes it.
learner:
  name: ppo
  kind: ppo
  num_envs: 16  # each member's environments
  rollout_length: 32  # steps in each of them before an update
  epochs: 4  # passes over those transitions
  minibatch_size: 128  # transitions for each gradient step
  memory_size: 0  # above 0, the size of a GRU in both networks
  critic_sizes: null  # the critic's dense layers; by default hidden_sizes
  critic_layer_norm: false  # normalizes those layers
  initial_std: 0.6  # of continuous actions, whose range counts as -1 to 1
  weight_decay: null  # as in AdamW
  max_kl: null  # a step's updates end once the policy has moved by this KL divergence
  target_kl: null  # the learning rate adapts, so that an update moves the policy by about this
  magnet: null  # how strongly the policy is drawn to its recent average, which stops a game going in circles
  normalize_observations: true  # by a running mean and variance
  normalize_advantages: true  # to a mean of 0 and a deviation of 1
  normalize_rewards: true  # by the deviation of the discounted return
  default_space:
    lr: {low: 1.0e-4, high: 5.0e-3, scale: log}
    discount: {low: 0.9, high: 0.999, scale: one_minus_log}
    gae_lambda: {low: 0.8, high: 0.99, scale: one_minus_log}
    clip: {low: 0.1, high: 0.4}
    entropy_weight: {low: 1.0e-4, high: 3.0e-2, scale: log}
