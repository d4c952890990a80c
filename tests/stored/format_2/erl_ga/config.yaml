seed: 0
population: 1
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
  name: erl_ga
  kind: erl
  evolver: ga
  candidates: 4
  elite_fraction: 0.2
  initial_sigma: null
  force_injection: null
  strategy: null
  candidate_episodes: 1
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
  agent: td3
  updates: 2
  batch_size: 8
  buffer_size: 128
  prefill_steps: 32
  normalize_rewards: true
  warmup_steps: 1
  injection_interval: 1
  lr: 0.001
  discount: 0.99
  tau: 0.005
  actor_lr_factor: 1.0
  exploration_noise: 0.1
  target_noise: 0.2
  target_noise_clip: 0.5
  mutation_fraction: 0.1
  mutation_strength: 0.1
  crossover_probability: 0.0
scheduler:
  name: fixed
env:
  suite: gymnax
  name: Pendulum-v1
  max_steps: 10
  params: {}
space: {}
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
