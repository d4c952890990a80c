"""A sweep's job in the process that Hydra's launcher gives it, with its share of the machine."""

import contextlib
import enum
import functools
import gc
import itertools
import json
import logging
import math
import socket
import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
from omegaconf import DictConfig

from evosweep import process
from evosweep.core.errors import InputError, Interrupted, RunError, without_secrets
from evosweep.record.files import acquire, write_bytes
from evosweep.run import signals
from evosweep.sweep.jobs import Job
from evosweep.workers.shares import cores, share

logger = logging.getLogger(__name__)

JOB_FILE = "job_file"
"""The key that names the file with a job's resolved config, which must not pass through Hydra."""

_STOP = ".evosweep-stop"
_SLOTS = ".evosweep-*.slot"
_GPU_MEMORY = 0.75  # what JAX takes of a GPU that it has to itself


class Place(enum.Enum):
    HERE = "the sweep's own process"
    LOCAL = "local processes"
    SLURM = "Slurm"
    RAY = "Ray"
    OTHER = "a launcher of the user's choice"


@dataclass(frozen=True)
class Task:
    """What a launcher calls. It returns why the job failed, or `None`: the record has the rest.

    Attributes:
        project: The sweep's working folder.
        folder: The sweep's own folder, through which it reaches its jobs.
        workers: How many local processes share this machine, and its `gpus`.
        most_devices: The largest `devices` of any job, since a process may run several.
        actors: Ray's options for the workers of a trainer, if they are to be Ray's actors.
    """

    place: Place
    project: Path
    folder: Path
    workers: int = 1
    gpus: tuple[str, ...] = ()
    most_devices: int = 1
    actors: Mapping[str, Any] | None = None

    def __call__(self, config: DictConfig) -> str | None:
        process.show_log()
        if self.place is Place.LOCAL:
            _keep_share(self.folder, self.workers, self.gpus)
        with contextlib.chdir(self.project):
            if self._stop():
                return None
            try:
                self._train(self.folder / config[JOB_FILE])
            except Interrupted:
                # With a result, submitit would not wait for a job that Slurm is about to requeue.
                if self.place is Place.SLURM:
                    raise
            except (InputError, RunError) as error:
                logger.warning("The job failed: %s", error)
                return str(error)
            except (Exception, SystemExit) as error:  # a user's own code may call `sys.exit`
                if not self._reuses_process and isinstance(error, SystemExit):
                    raise  # from the launcher's signal handler
                logger.warning("The job failed:\n%s", without_secrets(traceback.format_exc()))
                return without_secrets(f"{type(error).__name__}: {error}")
        return None

    def ask_to_stop(self, signal: int) -> None:
        """Running jobs stop at the end of their generation, and no other begins."""
        write_bytes(self.folder / _STOP, b"%d" % signal)

    def clean_up(self) -> None:
        for file in (self.folder / _STOP, *self.folder.glob(_SLOTS)):
            file.unlink(missing_ok=True)

    @property
    def _reuses_process(self) -> bool:
        return self.place in (Place.HERE, Place.LOCAL)

    def _stop(self) -> int:
        with contextlib.suppress(FileNotFoundError):
            return int((self.folder / _STOP).read_text())
        return signals.received()

    def _train(self, file: Path) -> None:
        import jax  # only now that the process has its cores and GPUs

        from evosweep.engine.devices import configure_jax

        if self._reuses_process:
            configure_jax(self.most_devices)
        try:
            Job(json.loads(file.read_bytes()), ()).train(self._stop, self.actors)
        finally:
            # The next job finds what it can use in the persistent cache.
            jax.clear_caches()
            gc.collect()
        if self.place is Place.LOCAL:
            file.unlink()  # which tells that it has finished, should another's process die


def take_share(folder: Path, slots: int, all_gpus: Sequence[str]) -> filelock.AcquireReturnProxy:
    """Confines this process to a free slot's share. The slot is taken while the result is held.

    Call it before JAX computes anything: it sizes its devices and threads by what it finds then.
    """
    slot, lock = _claim(folder, slots)
    process.confine(share(cores(), slot, slots), share(all_gpus, slot, slots))
    if all_gpus:
        take_gpu_memory(1 / math.ceil(slots / len(all_gpus)))
    return lock


def take_gpu_memory(part: float) -> None:
    process.limit_gpu_memory(_GPU_MEMORY * part)


def _claim(folder: Path, slots: int) -> tuple[int, filelock.AcquireReturnProxy]:
    for tried in itertools.count():
        name = _SLOTS.replace("*", f"{socket.gethostname()}-{tried % slots}")
        try:
            lock = acquire(folder / name, seconds=0)
        except filelock.Timeout:
            time.sleep(0.1 if tried >= slots else 0)
        else:
            break
    return tried % slots, lock


_keep_share = functools.cache(take_share)  # a local process has one for all its jobs
