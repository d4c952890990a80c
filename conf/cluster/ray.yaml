# @package _global_
# Ray tasks, on the cluster at RAY_ADDRESS or else on one that Ray starts on this machine.
defaults:
  - override /hydra/launcher: ray

hydra:
  mode: MULTIRUN
  launcher:
    ray:
      init:
        address: null
        include_dashboard: false
        object_store_memory: null  # only for a Ray that the command starts; 80000000 is enough
      remote:
        num_cpus: 1  # each job's cores
        num_gpus: 0  # each job's GPUs; a fraction shares a GPU and its memory
        max_calls: 1  # a new process for each job, since JAX picks its devices once
