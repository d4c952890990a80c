# Every arm trains once with every seed. docs/studies.md describes this file.
study: pendulum
trackers: [mlflow, wandb]
push_checkpoints: false  # true lets those who `dvc pull` continue the runs

seeds: [0, 1, 2]

# `use` chooses files from conf/. Any other key sets a value, as it does for `evosweep train`.
common:
  use: {env: pendulum}
  generations: 12
  # The algorithms as they were published, in which every generation takes the same number of steps.
  first_draw: uniform
  fitness_rounds: 1
  champion: {finalists: 1}
  eval: {every: 2}

# Each takes 1.6 million environment steps.
arms:
  pbt:
    use: {learner: ppo, scheduler: pbt}
  random:
    use: {learner: ppo, scheduler: random}
  erl:
    use: {learner: erl_ga}
    generations: 50
    learner: {candidate_episodes: 7}
    eval: {every: 5}

# Arms that train fresh seeds on the best that another arm found, such as
# `tuned: {of: random, take: values}` or `again: {of: pbt, take: schedule}`.
confirm: {}

# Arms in which each seed replays the schedule that it found in another, such as `same: {of: pbt}`.
replays: {}
