# Every arm trains once with every seed.
study: hover
trackers: [mlflow, wandb]
push_checkpoints: false  # true lets those who `dvc pull` continue the runs

seeds: [0, 1]

# `use` chooses files from conf/, this project's or evosweep's.
# Any other key sets a value, as it does for `evosweep train`.
common:
  use: {env: hover, learner: ppo, experiment: small}
  env_steps: 100_000

# With a single run among the arms, the report says whether searching was worth it.
arms:
  search: {}
  single:
    population: 1

# Arms that train fresh seeds on the best that another arm found, such as
# `tuned: {of: search, take: values}` or `again: {of: search, take: schedule}`.
confirm: {}

# Arms in which each seed replays the schedule that it found in another, such as `same: {of: search}`.
replays: {}

# Arms in which each seed goes on from its population in another, such as
# `harder: {of: search, env: {params: {…}}, env_steps: 1_000_000}`. The steps of both count.
forks: {}
