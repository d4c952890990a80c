"""The one way to run many runs: `run_jobs` takes resolved configs and a launcher.

Sweeps call it with one from `launchers.py`. Studies start their project's script for each job.
"""

import abc
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from evosweep.run import signals


@dataclass(frozen=True, eq=False)
class Job:
    """A run to start, to resume or to find finished.

    Attributes:
        config: Resolved, as a record holds it.
        overrides: Those that gave it, from which Hydra makes a job's own settings.
    """

    config: dict[str, Any]
    overrides: Sequence[str]

    def train(self, stop: Callable[[], int], actors: Mapping[str, Any] | None = None) -> None:
        """In whatever process the launcher gives it."""
        # Imported only now that the process has its cores and GPUs.
        from evosweep.run.folder import Consent
        from evosweep.run.training import train_run

        train_run(self.config, stop, actors=actors, consent=Consent.NAMED)


J = TypeVar("J", bound=Job)


class Launcher(abc.ABC, Generic[J]):
    """Where jobs run.

    Attributes:
        outlives_command: Whether its jobs go on if this process is stopped.
    """

    outlives_command = False

    @abc.abstractmethod
    def launch(self, jobs: Sequence[J]) -> Iterator[tuple[J, str | None]]:
        """Yields each job that has ended, with why it failed or `None`. The record has the rest."""

    @abc.abstractmethod
    def stop(self, signal: int) -> None:
        """Has the running jobs stop at the end of their generation, and begins no other."""


class Here(Launcher[J]):
    """This process, for a lone job. Its errors are the command's own."""

    def launch(self, jobs: Sequence[J]) -> Iterator[tuple[J, str | None]]:
        for job in jobs:
            job.train(signals.received)
            yield job, None

    def stop(self, signal: int) -> None:
        """The job hears of it as this process does."""


def run_jobs(
    jobs: Sequence[J], launcher: Launcher[J], ended: Callable[[J, str | None], object]
) -> None:
    """Waits for the jobs. One that fails or dies stops no other.

    A signal is passed on to them, and is handled here once they have their checkpoints.

    Args:
        ended: Is given each job that has ended, with why it failed or `None`.
    """
    with contextlib.nullcontext() if launcher.outlives_command else signals.deferred(launcher.stop):
        for job, reason in launcher.launch(jobs) if jobs else ():
            ended(job, reason)
