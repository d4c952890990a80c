seed: 0
population: 2
generations: 2
steps_per_generation: 2
warmup_generations: 0
fitness_episodes: 4
eval:
  every: 1
  episodes: 100
checkpoint:
  every: auto
  keep: 1
  replay_buffer: true
study: default
run_dir: run
init_policy: null
init_policy_digest: null
learner:
  name: ppo
  kind: ppo
  hidden_sizes:
  - 8
  activation: tanh
  layer_norm: false
  conv_channels:
  - 16
  normalize_observations: true
  num_envs: 4
  rollout_length: 4
  epochs: 2
  minibatch_size: 8
  memory_size: 0
  normalize_advantages: true
  normalize_rewards: true
  value_weight: 0.5
  max_grad_norm: 0.5
scheduler:
  name: pbt
  replace_fraction: 0.2
  parent_fraction: 0.2
  perturb_factor: 0.2
  perturb_factors: {}
  resample_probability: 0.25
env:
  suite: gymnax
  name: Pendulum-v1
  max_steps: 10
  params: {}
space:
  clip:
    low: 0.1
    high: 0.4
    scale: linear
  discount:
    low: 0.9
    high: 0.999
    scale: one_minus_log
  entropy_weight:
    low: 0.0001
    high: 0.03
    scale: log
  gae_lambda:
    low: 0.8
    high: 0.99
    scale: one_minus_log
  lr:
    low: 0.0001
    high: 0.005
    scale: log
devices: 1
devices_per_member: auto
trackers: []
wandb:
  mode: null
  project: evosweep
  entity: null
