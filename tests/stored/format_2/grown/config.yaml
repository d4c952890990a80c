seed: 0
population: 4
generations: 2
steps_per_generation: 2
warmup_generations: 0
fitness_episodes: 4
fitness_rounds: 1
scoring_share: null
first_draw: spread
champion:
  finalists: 2
  history: false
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
cooldown: 0.0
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
  name: custom
  kind: custom
  factory: own.descent
  params: {}
  source: faec22812b54f460
scheduler:
  name: branching
env:
  suite: none
  name: none
  max_steps: null
  frame_stack: 1
  action_repeat: 1
  find_jax_images: false
space:
  lr:
    low: 0.001
    high: 0.01
    scale: linear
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
