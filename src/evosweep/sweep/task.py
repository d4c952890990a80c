"""One job of a sweep, in whatever process the launcher gives it."""

import contextlib
import enum
import functools
import gc
import logging
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, open_dict

from evosweep import process
from evosweep.config.compose import explaining_errors, for_resolving
from evosweep.core.errors import InputError, Interrupted, RunError, without_secrets
from evosweep.record.files import write_bytes
from evosweep.run import signals
from evosweep.sweep import sharing

logger = logging.getLogger(__name__)

KILLED = "its process was killed, perhaps for lack of memory"

_STOP = ".evosweep-stop"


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
                self._train(config)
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
        for file in (self.folder / _STOP, *self.folder.glob(sharing.SLOTS)):
            file.unlink(missing_ok=True)

    @property
    def _reuses_process(self) -> bool:
        return self.place in (Place.HERE, Place.LOCAL)

    def _stop(self) -> int:
        with contextlib.suppress(FileNotFoundError):
            return int((self.folder / _STOP).read_text())
        return signals.received()

    def _train(self, config: DictConfig) -> None:
        import jax  # only now that the process has its cores and GPUs

        from evosweep.engine.devices import configure_jax
        from evosweep.run.folder import Word
        from evosweep.run.training import train_run

        if self._reuses_process:
            configure_jax(self.most_devices)
        with explaining_errors():
            with open_dict(config):
                config.hydra = HydraConfig.get()
            composed = for_resolving(config)
        try:
            train_run(composed, self._stop, actors=self.actors, word=Word.NAMED)
        finally:
            # The next job finds what it can use in the persistent cache.
            jax.clear_caches()
            gc.collect()


_keep_share = functools.cache(sharing.take_share)  # a local process has one for all its jobs
