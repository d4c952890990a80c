# The learner brings the scheduler, the search space and the budget.
defaults:
  - open_sections
  - _self_
  - learner: ppo
  - env: cartpole
  - tuning: auto  # where the learner's own defaults do not suit the environment
  - cluster: null
  - sweeper: null
  - experiment: null  # last, since a file can override only the groups before it
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

# The comment after a key is its meaning in `train --help` and in the manual.
study: default  # the MLflow experiment, the W&B group and the folder under runs/
run_dir: null  # the run's folder, in place of runs/<study>/<learner>-<scheduler>-<env>-s<seed>-<hash>
init_policy: null  # a run folder, from whose champion every member starts; or a file of weights
seed: 0  # decides all that is random in the run
fitness_episodes: 16  # the most that a member is scored on in a generation
fitness_rounds: auto  # up to 4 parts, after each of which scoring ends if the order of a steady population is clear
scoring_share: auto  # the most of all steps that scoring takes: under a budget 0.1, unless a named scheduler has several members
first_draw: spread  # one member at the learner's defaults, the others spread evenly; or uniform

demonstrations:
  data: null  # recorded steps to start from: a .npz file, or a Minari data set's id or folder
  cloning_updates: 2000  # gradient steps in which the first policy learns to act as recorded
  fill_buffer: true  # whether the steps also go into a replay buffer

fork:
  run: null  # a run folder, whose whole population this run goes on from
  generation: null  # that of one of its checkpoints; by default the newest
  replay_buffer: true  # false begins a new one

champion:
  finalists: 8  # the strongest policies of all generations, which race on new episodes
  history: auto  # whether to keep every generation's fittest policy; true but for your own learner

fitness: return  # what members are selected on; or a metric, with a minus sign if less is better
constraints: {}  # metric: {max} or {min} for its mean; keeping these counts for more than any fitness
pareto: auto  # competing metrics, such as [return,-fuel], whose undominated policies are kept; by default a vector reward's, or the fitness and what is constrained
metrics: {}  # name: last, mean or max, for a metric that is not to be summed over an episode
reward: {}  # name: weight, to add a metric to the training reward; task weighs the task's own reward
scoring:
  actions: greedy  # how a policy acts when it is scored; or sampled
  params: {}  # those of env.params that differ in scoring
  randomize: true  # whether scoring episodes draw their parameters too

randomize: {}  # parameter of the task: {low, high, scale}, from which each episode draws it
curriculum: {}  # parameter of the task: {easy, hard, until}, or by success {easy, hard, threshold, metric, step}

league:
  archive: 16  # in a game between rivals, the earlier policies that are kept as opponents
  games: 32  # that a member plays against each opponent for its rating
  opponents: []  # fixed ones: random, module.function or a run folder

cooldown: 0  # the last share of the run, in which lr falls linearly to 0
anneal: {}  # hyperparameter: its factor at the end, such as 0
anneal_generations: null  # how long annealing takes; by default the whole run, whatever ends it
anneal_env_steps: null  # the same in environment steps
anneal_seconds: null  # the same in seconds

stop:
  fitness: null  # ends the run once a member has reached this fitness
  env_steps: null  # a budget of environment steps, scoring included, in place of the default generations
  seconds: null  # a budget of time, over all attempts, in place of the default generations
  patience: null  # ends it after this many generations without a new best fitness

eval:
  every: 10  # generations between evaluations of the fittest member on unseen episodes; 0 for none
  episodes: 100  # the episodes of such an evaluation, and of the champion's

devices: auto  # the most that divide the population, or a count; a CPU gets that many virtual ones
devices_per_member: auto  # devices that share one member's work; idle ones go to an evolver

trainer:
  workers: auto  # processes for the members of a Trainer: one for each GPU, or else for each core
  timeout: null  # seconds after which a call of one of its methods has failed
  check: true  # whether trial runs test its save, load and hyperparameters before training

numerics:
  matmul_precision: null  # float32, tensorfloat32 or bfloat16 for products on a GPU; by default JAX's
  deterministic: false  # whether a GPU gives the same bits every time, which costs speed

checkpoint:
  every: auto  # a number of generations, or about every 10 s and under 5% of the time
  keep: auto  # how many stay on disk: 2, or 1 for a Trainer, whose members may be of any size
  keep_every: null  # also keeps that of every so many generations, to fork from
  replay_buffer: true  # false makes them smaller, but a resume is then not exact

trackers: [mlflow, wandb]  # where the record is mirrored; [] for nowhere
wandb:
  mode: null  # offline, online or disabled; by default WANDB_MODE, or else offline
  project: null  # by default W&B's own setting, such as WANDB_PROJECT, or else evosweep
  entity: null  # by default W&B's own setting, or else that of your account

# The run folder is the record, so Hydra keeps nothing but its launchers' and sweepers' own files.
hydra:
  output_subdir: null
  sweep:
    dir: runs/.sweeps/${now:%Y-%m-%d_%H-%M-%S.%f}
    subdir: .
