# @package _global_
# Processes on this machine, each with its own share of the cores and GPUs.
defaults:
  - override /hydra/launcher: joblib

hydra:
  mode: MULTIRUN
  launcher:
    n_jobs: -1  # one per GPU, or else one per core
