"""Bringing trackers up to date with the record."""

import pkgutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evosweep.trackers import backends


def tracker_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(backends.__path__)]


def sync(
    run_dir: Path, to: Sequence[str] | None = None, settings: Mapping[str, Any] | None = None
) -> dict[str, str]:
    """Mirrors a run folder and returns where to look, by tracker.

    Args:
        to: The trackers. By default the run's own, or all of them if it has none.
        settings: Replaces parts of the run's config: `study`, and `wandb: {mode, project, entity}`.

    Raises:
        RunError: A tracker failed. The others have been brought up to date.
    """
    raise NotImplementedError


def publish_report(
    report_dir: Path,
    study: str,
    to: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, str]:
    """Makes a report folder the study's summary run. Otherwise like `sync`."""
    raise NotImplementedError
