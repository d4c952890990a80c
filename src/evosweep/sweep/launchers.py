"""Where a sweep's jobs run: in its own process, in local workers, or through a plug-in of Hydra's.

Each launcher has its settings in `hydra.launcher`. Ray's is in `on_ray.py`.
"""

import contextlib
import dataclasses
import functools
import gc
import json
import logging
import math
import os
import queue
import shlex
import subprocess
import time
import traceback
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from evosweep import process
from evosweep.core.errors import InputError, Interrupted, RunError, without_secrets
from evosweep.record.files import write_bytes
from evosweep.run import signals
from evosweep.sweep.jobs import Job, Launcher
from evosweep.workers import Failure
from evosweep.workers.local import LocalWorker
from evosweep.workers.shares import Share, cores, share

logger = logging.getLogger(__name__)

GPU_MEMORY = 0.75  # what JAX takes of a GPU that it has to itself

_STOP = ".evosweep-stop"
_JOB_FILE = "job_file"  # the key that names the file with a job's config
_SQUEUE_SECONDS = 10
# Of the variables that submitit would hide, these are the user's own and not the allocation's.
_SLURM_SETTINGS = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SBATCH_")
_ALLOCATED_GPUS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


@dataclasses.dataclass(frozen=True)
class Task:
    """What a job does in the process that it is given.

    Attributes:
        project: The sweep's working folder.
        folder: The sweep's own folder, through which it reaches its jobs.
        variables: Those of `hydra.job.env_set`.
        most_devices: The largest `devices` of any job, if the process is to run several.
        may_exit: Whether `SystemExit` ends the process, as a cluster's signal handler intends.
        is_requeued: Whether a job that a signal has stopped will be started again.
    """

    project: Path
    folder: Path
    variables: Mapping[str, str]
    most_devices: int = 0
    may_exit: bool = False
    is_requeued: bool = False

    def run(self, job: Job, actors: Mapping[str, Any] | None = None) -> str | None:
        """Returns why it failed, or `None`. `actors` are Ray's options for a trainer's workers."""
        process.show_log()
        if self._stop():
            return None
        try:
            with contextlib.chdir(self.project), process.variables(**self.variables):
                self._train(job, actors)
        except Interrupted:
            if self.is_requeued:  # with a result, submitit would not wait for it
                raise
        except (InputError, RunError) as error:
            logger.warning("The job failed: %s", error)
            return str(error)
        except (Exception, SystemExit) as error:  # a user's own code may call `sys.exit`
            if self.may_exit and isinstance(error, SystemExit):
                raise
            logger.warning("The job failed:\n%s", without_secrets(traceback.format_exc()))
            return without_secrets(f"{type(error).__name__}: {error}")
        return None

    def _stop(self) -> int:
        with contextlib.suppress(FileNotFoundError):
            return int((self.folder / _STOP).read_text())
        return signals.received()

    def _train(self, job: Job, actors: Mapping[str, Any] | None) -> None:
        import jax  # only now that the process has its cores and GPUs

        from evosweep.engine.devices import configure_jax

        if self.most_devices:
            configure_jax(self.most_devices)
        try:
            job.train(self._stop, actors)
        finally:
            # The next job finds what it can use in the persistent cache.
            jax.clear_caches()
            gc.collect()


class Sequential(Launcher[Job]):
    """One job after the other, in this process. The other launchers build on it."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def launch(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, str | None]]:
        return ((job, self.task.run(job)) for job in jobs)

    def stop(self, signal: int) -> None:
        write_bytes(self.task.folder / _STOP, b"%d" % signal)

    def clean_up(self) -> None:
        (self.task.folder / _STOP).unlink(missing_ok=True)


class Local(Sequential):
    """Workers on this machine, each with its share. One that dies is replaced for the next job."""

    def __init__(self, task: Task, at_once: int, gpus: Sequence[str]) -> None:
        super().__init__(task)
        self._at_once, self._gpus = at_once, gpus

    def launch(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, str | None]]:
        slots = min(self._at_once, len(jobs))
        devices = [job.config["devices"] for job in jobs if job.config["devices"] != "auto"]
        task = dataclasses.replace(self.task, most_devices=max(devices, default=1))
        make = functools.partial(_in_worker, task, gpu_memory(slots, len(self._gpus)))
        workers: dict[int, LocalWorker] = {}
        idle = queue.SimpleQueue[int]()
        for slot in range(slots):
            idle.put(slot)

        def run(job: Job) -> str | None:
            slot = idle.get()
            try:
                if slot not in workers or not workers[slot].is_alive:
                    own = Share(share(cores(), slot, slots), share(self._gpus, slot, slots))
                    workers[slot] = LocalWorker(make, own)
                    workers[slot].wait_until_ready()
                reason: str | None = workers[slot].call("run", job)
            except Failure as failure:
                logger.warning("The job failed:\n%s", failure)
                reason = str(failure).splitlines()[-1]
            finally:
                idle.put(slot)
            return reason

        threads = ThreadPoolExecutor(slots)
        try:
            yield from zip(jobs, threads.map(run, jobs), strict=True)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for worker in list(workers.values()):
                worker.close()


def gpu_memory(jobs: int, gpus: int) -> float:
    """The part of its GPU's memory that each of so many jobs may take."""
    return GPU_MEMORY / math.ceil(jobs / gpus) if gpus else 0


def _in_worker(task: Task, gpu_memory: float) -> Task:
    if gpu_memory:
        process.limit_gpu_memory(gpu_memory)
    return task


class Plugin(Sequential):
    """Any launcher of Hydra's. A job's config waits in a file, or Hydra would expand it."""

    def __init__(self, task: Task, config: DictConfig, context: HydraContext) -> None:
        # Hydra sets the variables itself. Only Slurm's jobs outlive the command.
        super().__init__(
            dataclasses.replace(
                task, variables={}, may_exit=True, is_requeued=self.outlives_command
            )
        )
        self._config, self._context, self._launched = config, context, 0

    def launch(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, str | None]]:
        files = {job: self.task.folder / f".evosweep-{uuid.uuid4().hex}.json" for job in jobs}
        for job, file in files.items():
            write_bytes(file, json.dumps(job.config).encode())
        overrides = [[*job.overrides, f"+{_JOB_FILE}={files[job].name}"] for job in jobs]
        have_ended = not self.outlives_command
        try:
            yield from zip(jobs, self._wait_for(overrides), strict=True)
            have_ended = True
        finally:
            for file in files.values() if have_ended else ():
                file.unlink(missing_ok=True)

    def _wait_for(self, jobs: Sequence[Sequence[str]]) -> list[str | None]:
        function = functools.partial(_from_file, self.task)
        plugin = Plugins.instance().instantiate_launcher(self._context, function, self._config)
        first, self._launched = self._launched, self._launched + len(jobs)
        return [job.return_value for job in plugin.launch(jobs, first)]


def _from_file(task: Task, config: DictConfig) -> str | None:
    return task.run(Job(json.loads((task.folder / config[_JOB_FILE]).read_bytes()), ()))


class Slurm(Plugin):
    outlives_command = True

    def _wait_for(self, jobs: Sequence[Sequence[str]]) -> list[str | None]:
        name = self._config.hydra.launcher.name
        logger.info(
            "Logs go to %s. The jobs go on without this command; to stop them: %s",
            *(self.task.folder, shlex.join(["scancel", "--name", name])),
        )
        try:
            with _outside_allocation():
                return super()._wait_for(jobs)
        except Exception:  # submitit stops waiting at the first job that ends without a result
            command = ["squeue", "--me", "--noheader", "--name", name]
            with contextlib.suppress(OSError, subprocess.CalledProcessError):
                while subprocess.check_output(command):
                    time.sleep(_SQUEUE_SECONDS)
            raise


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
