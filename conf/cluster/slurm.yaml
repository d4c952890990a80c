# @package _global_
# A Slurm job array. The tasks of one job train one run together, with one GPU each.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  mode: MULTIRUN
  launcher:
    submitit_folder: ${hydra.sweep.dir}/%j
    name: evosweep-${now:%m%d-%H%M%S}
    partition: null
    account: null
    nodes: 1
    tasks_per_node: 1
    gpus_per_node: null
    cpus_per_task: 2
    mem_gb: 8
    timeout_min: 240
    signal_delay_s: 120  # time for a generation, a checkpoint and the trackers
    max_num_timeout: 20  # requeues
    stderr_to_stdout: true
