"""What Slurm's variables say about this process."""

import os
import re

import psutil

from evosweep.core.errors import InputError
from evosweep.engine import gpus

TASKS = "SLURM_STEP_NUM_TASKS"


def is_task() -> bool:
    """Whether `srun` started this command in each of its tasks."""
    return TASKS in os.environ and not _typed_in_a_shell()


def job_id() -> str | None:
    """One task of an array has the array's own number, which would name all of them."""
    array, task = map(os.environ.get, ("SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"))
    return f"{array}_{task}" if array and task else os.environ.get("SLURM_JOB_ID")


def own_gpus() -> list[int] | None:
    """This task's GPUs, by their places among those that it sees. `None` if it sees none."""
    seen = len(gpus.visible())
    if not seen:
        return None
    if "SLURM_GPUS_PER_TASK" in os.environ:
        return list(range(seen))
    on_node, tasks = int(os.environ.get("SLURM_GPUS_ON_NODE", seen)), _tasks_per_node()
    if (here := tasks[int(os.environ.get("SLURM_NODEID", 0))]) > on_node:
        raise InputError(
            f"This node has {here} tasks of the run and {on_node} GPU(s), and NCCL cannot put two "
            f"on one. Ask for --ntasks-per-node={on_node}, or for more GPUs."
        )
    if seen < on_node:  # Slurm has shared them out
        return list(range(seen))
    each = max(seen // max(tasks), 1)  # All processes need equally many.
    first = int(os.environ["SLURM_LOCALID"]) * each
    return list(range(first, first + each))


def _tasks_per_node() -> list[int]:
    """From a text such as `4(x2),3`."""
    found = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])
    return [int(tasks) for tasks, nodes in found for _ in range(int(nodes or 1))]


def _typed_in_a_shell() -> bool:
    """A shell from `srun --pty bash` is one task, and hands that task's variables to its commands.

    It has a terminal, and gives each command a process group of its own.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    try:
        task = psutil.Process(int(os.environ["SLURM_TASK_PID"]))
        return task.terminal() is not None and os.getpgid(task.pid) != os.getpgid(0)
    except (KeyError, OSError, psutil.Error):  # as in a container, which does not see the task
        return True
