"""Running a sweep's jobs as Ray tasks, with the settings of Hydra's Ray launcher.

That launcher itself stops waiting at the first job whose process dies, which ends the others.
"""

import contextlib
import dataclasses
import math
import os
import signal
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import ray
from hydra.core.singleton import Singleton
from hydra.core.utils import run_job, setup_globals
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict
from ray.exceptions import NodeDiedError, OutOfMemoryError, WorkerCrashedError

from evosweep import process
from evosweep.config.references import to_plain
from evosweep.sweep.jobs import KILLED
from evosweep.sweep.task import Place, Task, take_gpu_memory, take_share
from evosweep.workers import shares

_FOR_JAX = ("JAX_", "XLA_")
_FOR_TRACKERS = ("MLFLOW_", "WANDB_", "DATABRICKS_", "DVC_ROOT")
# These describe the process that has them.
_NOT_FOR_JOBS = (
    *("JAX_COORDINATOR_", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID", "JAX_LOCAL_DEVICE_IDS"),
    "WANDB_SERVICE",
)
_ONLY_FOR_TASKS = ("max_calls", "max_retries", "retry_exceptions", "num_returns")


def launch(
    config: DictConfig, context: HydraContext, task: Task, jobs: Sequence[Sequence[str]], first: int
) -> list[str | None]:
    """Waits for the jobs, numbered from `first`. Returns for each why it failed, or `None`."""
    setup_globals()
    settings = to_plain(config.hydra.launcher.ray)
    _connect(settings["init"])
    options, private = task_options(settings)
    remote = ray.remote(**options)(_run)
    share = options.get("num_cpus") or 1, options.get("num_gpus") or 0
    started = [
        remote.remote(task, job, context, Singleton.get_state(), private, *share)
        for job in _configs(config, context, jobs, first)
    ]
    return [_result(job) for job in started]


def host(
    config: DictConfig, context: HydraContext, task: Task, jobs: Sequence[Sequence[str]], first: int
) -> list[str | None]:
    """Like `launch`, for trainers. The runs and their records stay in this process."""
    setup_globals()
    settings = to_plain(config.hydra.launcher.ray)
    _connect(settings["init"])
    options = {k: x for k, x in task_options(settings)[0].items() if k not in _ONLY_FOR_TASKS}
    here = dataclasses.replace(task, place=Place.HERE, actors=options)
    return [
        run_job(here, job, "hydra.sweep.dir", "hydra.sweep.subdir", context).return_value
        for job in _configs(config, context, jobs, first)
    ]


def _configs(
    config: DictConfig, context: HydraContext, jobs: Sequence[Sequence[str]], first: int
) -> Iterator[DictConfig]:
    for number, overrides in enumerate(jobs, first):
        job = context.config_loader.load_sweep_config(config, list(overrides))
        with open_dict(job):
            job.hydra.job.id, job.hydra.job.num = str(number), number
        yield job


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
    task: Task,
    config: DictConfig,
    context: HydraContext,
    hydra_state: Any,
    variables: Mapping[str, str],
    cores: float,
    gpus: float,
) -> str | None:
    """In a worker of Ray's, which counts a job's cores and GPU memory but enforces neither."""
    setup_globals()
    Singleton.set_state(hydra_state)
    slots = max(1, math.floor(len(shares.cores()) / cores))
    if 0 < gpus < 1:
        take_gpu_memory(gpus)
    with (
        contextlib.chdir(task.project),  # where Hydra makes the sweep's folder
        process.variables(**variables),
        take_share(task.folder, slots, ()),
    ):
        returned = run_job(task, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)
    reason: str | None = returned.return_value
    return reason


def _result(job: Any) -> str | None:
    try:
        reason: str | None = ray.get(job)
    except (WorkerCrashedError, OutOfMemoryError, NodeDiedError):
        return KILLED
    return reason
