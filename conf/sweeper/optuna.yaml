# @package _global_
# Searches the swept keys for the highest fitness of the champion.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 1  # trials at a time; more is for a cluster
    max_failure_rate: 1.0
    sampler:
      seed: 0  # so that the same command asks for the same trials, and finds them finished
