seed: 0
population: 4
generations: 2
steps_per_generation: 2
warmup_generations: 0
fitness_episodes: 4
fitness_rounds: 1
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
  kind: trainer
  factory: own.Climber
  params: {}
  source: 9bd31a6b51546fad
  hops: 1
  brakes: false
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
  suite: none
  name: none
  max_steps: null
space:
  gait:
    choices:
    - crawl
    - walk
    - run
  stride:
    low: 0.001
    high: 0.1
    scale: log
devices: auto
devices_per_member: auto
trainer:
  workers: 1
  timeout: null
  check: false
trackers: []
wandb:
  mode: null
  project: null
  entity: null
