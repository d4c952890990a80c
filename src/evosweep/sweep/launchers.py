"""Hydra's launchers, with what each needs to run jobs well."""

import contextlib
import json
import logging
import os
import shlex
import subprocess
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from evosweep import process
from evosweep.core.errors import InputError, RunError
from evosweep.engine import gpus
from evosweep.record.files import write_bytes
from evosweep.run import signals
from evosweep.sweep.jobs import Job, Launcher, ProcessKilled
from evosweep.sweep.task import JOB_FILE, Place, Task
from evosweep.workers.shares import cores

logger = logging.getLogger(__name__)

_PLACES = {
    "BasicLauncher": Place.HERE,
    "JoblibLauncher": Place.LOCAL,
    "SlurmLauncher": Place.SLURM,
    "RayLauncher": Place.RAY,
}
_SQUEUE_SECONDS = 10
# Of the variables that submitit would hide, these are the user's own and not the allocation's.
_SLURM_SETTINGS = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SBATCH_")
_ALLOCATED_GPUS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


class HydraLauncher(Launcher[Job]):
    """The launcher that a config chooses.

    Args:
        at_most: How many jobs it will be given at a time.

    Attributes:
        workers: How many local processes run jobs at once, if that is where they run.
        most_devices: The largest `devices` of any job, since a process may run several.
    """

    def __init__(self, config: DictConfig, context: HydraContext, at_most: int) -> None:
        self._config, self._context, self._settings = config, context, config.hydra.launcher
        self._folder = Path(config.hydra.sweep.dir).absolute()
        self._launched, self.most_devices = 0, 1
        self.place = _PLACES.get(self._settings._target_.rpartition(".")[2], Place.OTHER)
        self._gpus = tuple(gpus.usable()) if self.place is Place.LOCAL else ()
        self.workers = min(self._local_workers(), at_most) if self.place is Place.LOCAL else 0
        if self.workers == 1:  # joblib would start no process
            self.place = Place.HERE
        self.outlives_command = self.place is Place.SLURM

    @contextlib.contextmanager
    def folder(self) -> Iterator[None]:
        """Makes the sweep's own folder, and leaves none behind that holds nothing."""
        made = [folder for folder in (self._folder, *self._folder.parents) if not folder.exists()]
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RunError(f"{self._folder} cannot be made: {error.strerror}.") from None
        try:
            yield
        finally:
            self._task(1).clean_up()
            with contextlib.suppress(OSError):
                for folder in made:
                    folder.rmdir()

    def stop(self, signal: int) -> None:
        self._task(1).ask_to_stop(signal)

    def launch(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, str | None]]:
        # On Ray, a trainer's members are spread over the cluster, and not its runs.
        hosted = [job for job in jobs if self.place is Place.RAY and _is_trainers(job)]
        yield from self._launch([job for job in jobs if job not in hosted], on_actors=False)
        yield from self._launch(hosted, on_actors=True)

    def _launch(self, jobs: Sequence[Job], on_actors: bool) -> Iterator[tuple[Job, str | None]]:
        files = {job: self._folder / f".evosweep-{uuid.uuid4().hex}.json" for job in jobs}
        for job, file in files.items():
            write_bytes(file, json.dumps(job.config).encode())
        overrides = [[*job.overrides, f"+{JOB_FILE}={files[job].name}"] for job in jobs]
        have_ended = not self.outlives_command
        try:
            yield from zip(jobs, self._wait_for(overrides, on_actors) if jobs else [], strict=True)
            have_ended = True
        except BrokenExecutor:  # a local process died, at which joblib ends the others
            yield from ((job, None) for job, file in files.items() if not file.exists())
            raise ProcessKilled(self.workers) from None
        finally:
            for file in files.values() if have_ended else ():
                file.unlink(missing_ok=True)

    def _wait_for(self, jobs: Sequence[Sequence[str]], on_actors: bool) -> list[str | None]:
        task = self._task(min(self.workers, len(jobs)))
        first, self._launched = self._launched, self._launched + len(jobs)
        try:
            if self.place is Place.RAY:
                from evosweep.sweep import on_ray  # Ray is an extra

                start = on_ray.host if on_actors else on_ray.launch
                return start(self._config, self._context, task, jobs, first)
            plugin = self._plugin(task, first)
            with self._on_slurm() if self.place is Place.SLURM else contextlib.nullcontext():
                return [job.return_value for job in plugin.launch(jobs, first)]
        except BrokenExecutor:
            raise
        except Exception as error:  # each launcher has its own, for a job that was killed too
            cause = " ".join(str(error).split())[:400]
            raise RunError(f"the launcher stopped: {type(error).__name__}: {cause}") from None

    def _task(self, workers: int) -> Task:
        return Task(self.place, Path.cwd(), self._folder, workers, self._gpus, self.most_devices)

    def _plugin(self, task: Task, first_job: int) -> Any:
        plugin: Any = Plugins.instance().instantiate_launcher(self._context, task, self._config)
        if self.workers:
            # Not 1, since this process has left the GPUs to others.
            plugin.joblib["n_jobs"] = 1 if self.place is Place.HERE else max(task.workers, 2)
            # Other arguments make joblib start other processes. The old would keep their shares.
            plugin.joblib.update(initializer=_start_worker, initargs=(first_job,))
        return plugin

    def _local_workers(self) -> int:
        asked: int = self._settings.n_jobs
        if asked < 1 and asked != -1:
            raise InputError(f"hydra.launcher.n_jobs: expected at least 1, or -1, got {asked}.")
        return len(self._gpus or cores()) if asked == -1 else asked

    @contextlib.contextmanager
    def _on_slurm(self) -> Iterator[None]:
        """submitit stops waiting at the first job that ends without a result."""
        name = self._settings.name
        logger.info(
            "Logs go to %s. The jobs go on without this command; to stop them: %s",
            *(self._folder, shlex.join(["scancel", "--name", name])),
        )
        try:
            with _outside_allocation():
                yield
        except Exception:
            command = ["squeue", "--me", "--noheader", "--name", name]
            with contextlib.suppress(OSError, subprocess.CalledProcessError):
                while subprocess.check_output(command):
                    time.sleep(_SQUEUE_SECONDS)
            raise


def _is_trainers(job: Job) -> bool:
    from evosweep.learners import trainer  # JAX, which joblib's new processes must not load yet

    return bool(job.config["learner"]["kind"] == trainer.KIND)


@contextlib.contextmanager
def _outside_allocation() -> Iterator[None]:
    """Jobs that are submitted from inside another would take its resources for their own."""
    if "SLURM_JOB_ID" not in os.environ:
        yield
        return

    from submitit.helpers import clean_env

    kept = {name: value for name, value in os.environ.items() if name.startswith(_SLURM_SETTINGS)}
    with clean_env(_ALLOCATED_GPUS), process.variables(**kept):
        yield


def _start_worker(first_job: int) -> None:
    """A local process ends with the sweep, and not by a signal: joblib would kill the others."""

    def leave_with(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=leave_with, args=[os.getppid()], daemon=True).start()
    signals.defer()
