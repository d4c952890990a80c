"""A study's report, and its runs and report in the trackers. Only a league's loads JAX."""

import contextlib
import logging
from collections.abc import Iterable
from pathlib import Path

from evosweep.core.errors import InputError, count
from evosweep.policy import play_each_other
from evosweep.record import layout
from evosweep.record.reader import load_run
from evosweep.study import project, store
from evosweep.study.params import read_study
from evosweep.trackers.environment import project_root
from evosweep.trackers.mirror import publish_report, sync

logger = logging.getLogger(__name__)


def report() -> None:
    from evosweep.analysis.report import write_report  # matplotlib, which publishing does without

    runs = read_study().runs()
    page = write_report(list(runs), project.REPORT, arms=runs, play=play_each_other)
    logger.info("Wrote %s", page)
    store.forget_previous()


def publish() -> None:
    """Runs are tracked as they train. This adds those that were pulled, or that were missed."""
    runs, settings = read_study().runs(), project.read_yaml(project.TRACKING)
    checkpoints = kept_checkpoints(runs)
    for folder in runs:
        sync(folder, settings["trackers"], settings, checkpoints.get(folder))
    # A queued experiment, which runs in a copy of the project, is one of several to compare.
    current = list(runs) if project_root().samefile(".") else []
    places = publish_report(
        project.REPORT, settings["study"], settings["trackers"], settings, current
    )

    lines = [f"{name}: {place}" for name, place in places.items()]
    published = f"Published {count(len(runs), 'run')} and the report."
    heading = published if places else "No tracker is chosen."
    logger.info("%s", "\n  ".join([heading, *lines, f"report: {project.REPORT / 'index.html'}"]))
    # No addresses: DVC may commit this file with an experiment.
    project.RECEIPT.write_text(f"{heading}\n")


def kept_checkpoints(folders: Iterable[Path]) -> dict[Path, Path]:
    """For those of the runs that are DVC's outputs, the checkpoints that their study has kept."""
    found = {}
    for folder in (folder for folder in folders if not (folder / layout.CHECKPOINTS).exists()):
        with contextlib.suppress(OSError, InputError, KeyError):  # which syncing it reports
            if kept := store.kept_checkpoints(load_run(folder)):
                found[folder] = kept
    return found
