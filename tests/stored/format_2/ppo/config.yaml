seed: 0
population: 2
generations: 2
steps_per_generation: 2
warmup_generations: 0
fitness_episodes: 4
fitness_rounds: 1
first_draw: spread
champion:
  finalists: 8
  history: true
eval:
  every: 1
  episodes: 100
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
fitness: return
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
  name: ppo
  kind: ppo
  hidden_sizes:
  - 8
  activation: tanh
  layer_norm: false
  conv_channels:
  - 16
  normalize_observations: true
  privileged: []
  network: null
  network_params: {}
  network_source: null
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
trainer:
  workers: auto
  timeout: null
  check: true
trackers: []
wandb:
  mode: null
  project: null
  entity: null
