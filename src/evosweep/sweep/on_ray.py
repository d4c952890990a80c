"""Running a sweep's jobs as Ray tasks, with the settings of Hydra's Ray launcher.

That launcher itself stops waiting at the first job whose process dies, which ends the others.
"""

import dataclasses
import itertools
import math
import os
import signal
import socket
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import ray
from ray.exceptions import NodeDiedError, OutOfMemoryError, WorkerCrashedError

from evosweep import process
from evosweep.record.files import acquire
from evosweep.sweep.jobs import Job
from evosweep.sweep.launchers import GPU_MEMORY, Sequential, Task
from evosweep.workers import shares

_FOR_JAX = ("JAX_", "XLA_")
_FOR_TRACKERS = ("MLFLOW_", "WANDB_", "DATABRICKS_", "DVC_ROOT")
# These describe the process that has them.
_NOT_FOR_JOBS = (
    *("JAX_COORDINATOR_", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID", "JAX_LOCAL_DEVICE_IDS"),
    "WANDB_SERVICE",
)
_ONLY_FOR_TASKS = ("max_calls", "max_retries", "retry_exceptions", "num_returns")
_SLOTS = ".evosweep-*.slot"


class Ray(Sequential):
    """A trainer's run stays in this process, and its members are spread over the cluster."""

    def __init__(self, task: Task, settings: Mapping[str, Any]) -> None:
        super().__init__(task)
        self._settings = settings

    def launch(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, str | None]]:
        from evosweep.learners import trainer  # JAX, which Ray's workers must not load yet

        _connect(self._settings["init"])
        options, private = task_options(self._settings)
        remote, task = ray.remote(**options)(_run), dataclasses.replace(self.task, may_exit=True)
        share = options.get("num_cpus") or 1, options.get("num_gpus") or 0
        hosted = [job for job in jobs if job.config["learner"]["kind"] == trainer.KIND]
        started = {
            job: remote.remote(task, job, private, *share) for job in jobs if job not in hosted
        }
        for job, pending in started.items():
            try:
                yield job, ray.get(pending)
            except (WorkerCrashedError, OutOfMemoryError, NodeDiedError):
                yield job, "its process was killed, perhaps for lack of memory"
        actors = {name: x for name, x in options.items() if name not in _ONLY_FOR_TASKS}
        for job in hosted:
            yield job, self.task.run(job, actors)

    def clean_up(self) -> None:
        super().clean_up()
        for file in self.task.folder.glob(_SLOTS):
            file.unlink(missing_ok=True)


def task_options(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Ray's options for a job, and the variables that it gets as an argument instead.

    A running cluster's workers have their node's variables, and not the command's. JAX reads its
    own on import, so they go in the runtime environment. The trackers' hold credentials, and must
    not: Ray shows that environment in its logs, its dashboard and its workers' command lines.
    """
    options = settings["remote"]
    runtime = options.get("runtime_env") or {}
    chosen = {**_variables_in(settings["init"]), **_variables_in(options)}
    public = _own_variables(_FOR_JAX)
    if not (options.get("num_gpus") or options.get("resources")):
        # Ray leaves all GPUs visible to such a job, and JAX would take most of each.
        public |= {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
    private = {k: v for k, v in _own_variables(_FOR_TRACKERS).items() if k not in chosen}
    return options | {"runtime_env": runtime | {"env_vars": public | chosen}}, private


def _variables_in(options: Mapping[str, Any]) -> dict[str, str]:
    return (options.get("runtime_env") or {}).get("env_vars") or {}


def _own_variables(prefixes: tuple[str, ...]) -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(prefixes) and not name.startswith(_NOT_FOR_JOBS)
    }


def _connect(settings: Mapping[str, Any]) -> None:
    if not ray.is_initialized():
        ours = signal.getsignal(signal.SIGTERM)
        with warnings.catch_warnings():
            # JAX warns of every fork, but Ray's go on to start other programs.
            warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)
            ray.init(**settings)
        process.handle_signals({signal.SIGTERM: ours})  # Ray's leaves without a checkpoint


def _run(
    task: Task, job: Job, variables: Mapping[str, str], cores: float, gpus: float
) -> str | None:
    """In a worker of Ray's, which counts a job's cores and GPU memory but enforces neither."""
    if 0 < gpus < 1:
        process.limit_gpu_memory(GPU_MEMORY * gpus)
    slots = max(1, math.floor(len(shares.cores()) / cores))
    slot, lock = _claim(task.folder, slots)
    with lock, process.variables(**variables):
        process.confine(shares.share(shares.cores(), slot, slots))
        return task.run(job)


def _claim(folder: Path, slots: int) -> tuple[int, filelock.AcquireReturnProxy]:
    """Waits for a free slot on this node, which is taken while the lock is held."""
    for tried in itertools.count():
        name = _SLOTS.replace("*", f"{socket.gethostname()}-{tried % slots}")
        try:
            lock = acquire(folder / name, seconds=0)
        except filelock.Timeout:
            time.sleep(0.1 if tried >= slots else 0)
        else:
            break
    return tried % slots, lock
