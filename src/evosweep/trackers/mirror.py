"""Bringing trackers up to date with records and reports. Cheap to import."""

import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from evosweep.core.errors import InputError, RunError, suggest
from evosweep.record.reader import load_run
from evosweep.trackers import backends
from evosweep.trackers.environment import redact
from evosweep.trackers.names import check_wandb_project


def tracker_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(backends.__path__)]


def check_trackers(names: Sequence[str], wandb_project: str | None) -> None:
    """Refuses, before training, what a tracker would refuse during it."""
    _check_known(names)
    if wandb_project:  # with any trackers, since a later `sync` would use it
        check_wandb_project(wandb_project, "wandb.project")
    elif "wandb" in names:
        check_wandb_project(os.environ.get("WANDB_PROJECT", ""), "WANDB_PROJECT")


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
    from evosweep.trackers.session import mirroring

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
    from evosweep.trackers.session import publish

    def send(name: str) -> str:
        return publish(name, Path(report_dir), {**(settings or {}), "study": study}, runs)

    return _send_to_each(tracker_names() if to is None else to, send)


def explain(error: BaseException) -> str:
    """One line about a client's error, without credentials."""
    return redact(str(error)).strip().partition("\n")[0] or type(error).__name__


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
