"""One connection to one tracker. Live tracking and `evosweep sync` both work through it."""

import contextlib
import importlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from evosweep.core.errors import RunError
from evosweep.record import layout
from evosweep.record.lock import acquire
from evosweep.record.reader import Run, load_run
from evosweep.trackers import backends, subjects
from evosweep.trackers.generations import generations_after
from evosweep.trackers.names import digest
from evosweep.trackers.tracker import Backend, Subject, Tracker

# Longer than a worker outlives its training process.
_LOCK_SECONDS = 30


@contextlib.contextmanager
def mirroring(
    name: str, run: Run, settings: Mapping[str, Any], checkpoints: Path | None = None
) -> Iterator[Callable[[], str]]:
    """Yields a function that sends what the record has gained, and returns where to look."""
    study, saved = settings["study"], checkpoints or run.path / layout.CHECKPOINTS
    with _opened(name, subjects.run_subject(run, study), settings) as tracker:
        generation, stamp = tracker.held

        def catch_up() -> str:
            nonlocal generation, stamp
            now = load_run(run.path)
            if now.manifest["run_id"] != run.manifest["run_id"]:
                raise RunError(f"{run.path} now holds another run.")
            if subjects.is_outdated(now, stamp):
                return tracker.where
            status = now.status
            if new := generations_after(now, generation):
                tracker.write(new)
                generation = new[-1].number
            if (latest := subjects.run_stamp(now, status, study)) != stamp:
                tracker.update(subjects.run_state(now, status, latest, saved))
                stamp = latest
            return tracker.where

        yield catch_up


def publish(name: str, report_dir: Path, settings: Mapping[str, Any], runs: Sequence[Path]) -> str:
    subject, state = subjects.report(report_dir, settings["study"], runs)
    with _opened(name, subject, settings) as tracker:
        if tracker.held.stamp != state.stamp:
            tracker.update(state)
        return tracker.where


@contextlib.contextmanager
def _opened(name: str, subject: Subject, settings: Mapping[str, Any]) -> Iterator[Tracker]:
    """Opens a tracker under a lock, since two writers would each add the same generations."""
    locks = Path(tempfile.gettempdir()) / f"evosweep-locks-{os.getuid()}"
    try:
        lock = acquire(locks / digest([name, subject.id]), _LOCK_SECONDS)
    except filelock.Timeout:
        raise RunError(f"another process is sending it {subject.name}") from None
    with lock:
        backend: Backend = importlib.import_module(f"{backends.__name__}.{name}")
        with backend.open_tracker(subject, settings.get(name) or {}) as tracker:
            yield tracker
