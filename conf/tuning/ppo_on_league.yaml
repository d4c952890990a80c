# @package _global_
# Generations are short, since a member that trains long against frozen opponents learns to exploit
# them, and can then be exploited itself. Without much entropy, all settle on a few lines of play.
population: 4
generations: 200
steps_per_generation: 1
learner:
  hidden_sizes: [128, 128]
  activation: relu
  conv_channels: []
  normalize_observations: false
  num_envs: 256
  rollout_length: 16
  epochs: 2
  minibatch_size: 512
  normalize_advantages: false
  entropy_weight: 0.25
  default_space:
    lr: {low: 1.0e-4, high: 1.0e-3, scale: log}
