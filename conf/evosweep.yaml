# The learner brings the scheduler, the search space and the budget.
defaults:
  - open_sections
  - _self_
  - learner: ppo
  - env: cartpole
  - optional tuning: ${learner}_on_${env}  # where the learner's own defaults do not suit
  - cluster: null
  - sweeper: null
  - experiment: null  # last, since a file can override only the groups before it
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

study: default
run_dir: null  # runs/<study>/<learner>-<scheduler>-<env>-s<seed>-<fingerprint>
init_policy: null  # a run folder, from whose champion every member starts
seed: 0
fitness_episodes: 16
# A stored run that was begun without these keeps to what it had.
fitness_rounds: auto  # up to 4 parts, after each of which scoring ends if the members' order is clear
first_draw: auto  # spread: one member at the learner's defaults, the others spread evenly; or uniform

champion:
  finalists: auto  # 8 of the strongest policies of all generations race on new episodes
  history: auto  # keep every generation's fittest policy: true, but for a learner of your own

fitness: return  # or a metric of the task, with a minus sign if less is better
metrics: {}  # name: last, mean or max, for one that is not to be summed over an episode
reward: {}  # name: weight, to add a metric to the training reward; task weighs its own reward
scoring:
  actions: greedy  # or sampled
  params: {}  # those of env.params that differ in scoring

anneal: {}  # hyperparameter: its factor at the end, such as 0
anneal_generations: null  # generations

# Each ends the run before its last generation.
stop:
  fitness: null
  env_steps: null
  seconds: null
  patience: null  # generations without a new best fitness

eval:
  every: 10
  episodes: 100

devices: auto
devices_per_member: auto

# For a Trainer of your own, whose members live in worker processes.
trainer:
  workers: auto  # one for each GPU, or else for each core
  timeout: null  # seconds, after which a call of one of its methods has failed
  check: true  # trial runs before training

# These matter on a GPU, where both cost speed.
numerics:
  matmul_precision: null  # JAX's default, on recent GPUs tensorfloat32; or float32
  deterministic: false

checkpoint:
  every: auto  # about every 10 s, or a number of generations
  keep: 2
  replay_buffer: true

trackers: [mlflow, wandb]
wandb:
  mode: null  # WANDB_MODE, else offline
  project: null  # W&B's own setting, such as WANDB_PROJECT, else evosweep
  entity: null

# The run folder is the record, so Hydra keeps nothing but its launchers' and sweepers' own files.
hydra:
  output_subdir: null
  sweep:
    dir: runs/.sweeps/${now:%Y-%m-%d_%H-%M-%S.%f}
    subdir: .
