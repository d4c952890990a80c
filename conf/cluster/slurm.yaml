# @package _global_
# A Slurm job array. The tasks of one job train one run together, with one GPU each.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  mode: MULTIRUN
  launcher:
    submitit_folder: ${hydra.sweep.dir}/%j
    name: evosweep-${now:%m%d-%H%M%S}
    partition: null  # as for sbatch; qos and constraint can be set too
    account: null  # as for sbatch
    nodes: 1  # more make each job one run on several hosts
    tasks_per_node: 1  # the run's processes on each node, which share out its GPUs
    gpus_per_node: null  # each job's GPUs
    cpus_per_task: 2  # the cores of each process
    mem_gb: 8  # each job's memory on a node
    timeout_min: 240  # the time limit of one attempt
    signal_delay_s: 120  # warns this early: time for a generation, a checkpoint and the trackers' 25 s
    max_num_timeout: 20  # how often a job that reached its time limit is requeued
    stderr_to_stdout: true
