"""Bringing trackers up to date with records and reports.

Live tracking and `evosweep sync` both work through `mirroring`. Every command imports this module,
so what needs pandas is imported where it is used.
"""

import contextlib
import importlib
import os
import pkgutil
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from evosweep.core.errors import InputError, RunError, suggest
from evosweep.record import layout
from evosweep.record.files import acquire
from evosweep.record.reader import Run, load_run
from evosweep.trackers import backends
from evosweep.trackers.environment import explain, redact

if TYPE_CHECKING:
    from evosweep.trackers.tracker import Backend, Subject, Tracker

_LOCK_SECONDS = 30  # longer than a tracker outlives its training process


def tracker_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(backends.__path__)]


def check_trackers(names: Sequence[str], wandb_project: str | None) -> None:
    """Refuses, before training, what a tracker would refuse during it."""
    _check_known(names)
    if wandb_project:  # with any trackers, since a later `sync` would use it
        check_wandb_project(wandb_project, "wandb.project")
    elif "wandb" in names:
        check_wandb_project(os.environ.get("WANDB_PROJECT", ""), "WANDB_PROJECT")


def check_wandb_project(name: str, source: str) -> None:
    """W&B's client would refuse it only once training has begun."""
    if len(name) > 128 or re.search(r"[/\\#?%:]", name):
        raise InputError(
            f"{source}: W&B takes up to 128 characters other than / \\ # ? % :, got {name!r}."
        )


def sync(
    run_dir: Path,
    to: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    checkpoints: Path | None = None,
) -> dict[str, str]:
    """Mirrors a run folder and returns where to look, by tracker.

    Args:
        to: The trackers. By default the run's own, or all of them if it has none.
        settings: Replaces sections of the run's config: `study`, `wandb`.
        checkpoints: The folder of its checkpoints, if they are kept apart from the run.

    Raises:
        RunError: A tracker failed. The others have been brought up to date.
    """
    run = load_run(run_dir)
    own = run.config.get("trackers") or []

    def send(name: str) -> str:
        if name in own and run.status == "running":
            return "left to the training process, which is still running"
        with mirroring(name, run, {**run.config, **(settings or {})}, checkpoints) as catch_up:
            return catch_up()

    return _send_to_each((own or tracker_names()) if to is None else to, send)


def publish_report(
    report_dir: Path,
    study: str,
    to: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    runs: Sequence[Path] = (),
) -> dict[str, str]:
    """Makes a report folder the study's summary run. Otherwise like `sync`.

    Args:
        runs: If given, all of the study's runs. Those that it had before are marked as replaced.
    """
    from evosweep.trackers import subjects

    def send(name: str) -> str:
        subject, state = subjects.report(Path(report_dir), study, runs)
        with _opened(name, subject, settings or {}) as tracker:
            if tracker.held.stamp != state.stamp:
                tracker.update(state)
            return tracker.where

    return _send_to_each(tracker_names() if to is None else to, send)


@contextlib.contextmanager
def mirroring(
    name: str, run: Run, settings: Mapping[str, Any], checkpoints: Path | None = None
) -> Iterator[Callable[[], str]]:
    """Yields a function that sends what the record has gained, and returns where to look."""
    from evosweep.trackers import subjects
    from evosweep.trackers.generations import generations_after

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


@contextlib.contextmanager
def _opened(name: str, subject: "Subject", settings: Mapping[str, Any]) -> Iterator["Tracker"]:
    """Opens a tracker under a lock, since two writers would each add the same generations."""
    from evosweep.trackers.tracker import digest

    locks = Path(tempfile.gettempdir()) / f"evosweep-locks-{os.getuid()}"
    try:
        lock = acquire(locks / digest([name, subject.id]), _LOCK_SECONDS)
    except filelock.Timeout:
        raise RunError(f"another process is sending it {subject.name}") from None
    with lock:
        backend: Backend = importlib.import_module(f"{backends.__name__}.{name}")
        with backend.open_tracker(subject, settings.get(name) or {}) as tracker:
            yield tracker


def _check_known(names: Sequence[str]) -> None:
    for name in names:
        if name not in tracker_names():
            raise InputError(f"trackers: there is no '{name}'. {suggest(name, tracker_names())}")


def _send_to_each(names: Sequence[str], send: Callable[[str], str]) -> dict[str, str]:
    _check_known(names)
    places, failures = {}, []
    for name in dict.fromkeys(names):
        try:
            places[name] = redact(send(name))
        except InputError:
            raise
        except Exception as error:  # the clients and their drivers share no base class
            failures.append(f"{name}: {explain(error)}")
    if failures:
        raise RunError("; ".join(failures))
    return places
