# Every arm trains once with every seed. docs/studies.md describes this file.
study: mountain-car
trackers: [mlflow, wandb]
push_checkpoints: false  # true lets those who `dvc pull` continue the runs

seeds: [0, 1, 2, 3, 4]

# `use` chooses files from conf/. Any other key sets a value, as it does for `evosweep train`.
# The car pays for its fuel, so a learner often gives up before it has found the goal.
common:
  use: {env: gymnax, learner: ppo}
  env: {name: MountainCarContinuous-v0}
  env_steps: 440_000

arms:
  default: {}
  single:
    population: 1
  pbt:
    use: {scheduler: pbt}
    scoring_share: 0.1  # as the other arms have by default
  erl:
    use: {learner: erl_ga}

# Arms that train fresh seeds on the best that another arm found, such as
# `tuned: {of: default, take: values}` or `again: {of: pbt, take: schedule}`.
confirm: {}

# Arms in which each seed replays the schedule that it found in another, such as `same: {of: pbt}`.
replays: {}

# Arms in which each seed goes on from its population in another, such as
# `bigger: {of: pbt, population: 32, env_steps: 880_000}`. The steps of both count.
forks: {}
