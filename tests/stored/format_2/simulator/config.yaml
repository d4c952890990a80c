seed: 0
population: 2
generations: 2
steps_per_generation: 2
warmup_generations: 0
fitness_episodes: 4
fitness_rounds: 1
first_draw: spread
champion:
  finalists: 2
  history: true
eval:
  every: 1
  episodes: 16
checkpoint:
  every: auto
  keep: 1
  replay_buffer: true
stop:
  fitness: null
  env_steps: null
  seconds: null
  patience: null
numerics:
  matmul_precision: null
  deterministic: false
anneal: {}
anneal_generations: null
anneal_env_steps: null
anneal_seconds: null
fitness: near
metrics: {}
reward: {}
scoring:
  actions: greedy
  params: {}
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
  privileged: []
  network: null
  network_params: {}
  network_source: null
  agent: sac
  updates: 3
  batch_size: 8
  buffer_size: 256
  prefill_steps: 32
  normalize_rewards: true
  num_envs: 2
  rollout_length: 2
  actor_lr_factor: 1.0
  target_entropy: -1.0
scheduler:
  name: noise_aware
  leader_fraction: 0.2
  protected_fraction: 0.25
  graft_probability: 0.2
  gap: 1.0
  gain: 5.0
  step: 0.1
  team_size: 1
  solo_generations: 1
env:
  suite: custom
  name: own.walk
  max_steps: null
  workers: 0
  instances: null
  memory_gb: null
  timeout: null
  metrics: []
  observed: null
  fallback_max_steps: null
  find_images: true
  factory: own.walk
  params: {}
  source: 9596884110602ce4
space:
  discount:
    low: 0.95
    high: 0.995
    scale: one_minus_log
  lr:
    low: 0.0003
    high: 0.003
    scale: log
  reward.near:
    low: 0.1
    high: 1.0
    scale: linear
  tau:
    low: 0.003
    high: 0.03
    scale: log
devices: 1
devices_per_member: auto
trainer:
  workers: auto
  timeout: null
  check: true
trackers: []
wandb:
  mode: null
  project: null
  entity: null
