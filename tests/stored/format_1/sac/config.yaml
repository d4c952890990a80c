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
  name: sac
  kind: off_policy
  hidden_sizes:
  - 8
  activation: relu
  layer_norm: false
  conv_channels:
  - 16
  normalize_observations: true
  agent: sac
  updates: 2
  batch_size: 8
  buffer_size: 128
  prefill_steps: 32
  num_envs: 4
  rollout_length: 4
  actor_lr_factor: 1.0
  target_entropy: -1.0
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
  discount:
    low: 0.95
    high: 0.995
    scale: one_minus_log
  lr:
    low: 0.0003
    high: 0.003
    scale: log
  tau:
    low: 0.003
    high: 0.03
    scale: log
devices: 1
devices_per_member: auto
trackers: []
wandb:
  mode: null
  project: evosweep
  entity: null
