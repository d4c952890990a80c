"""A study's report, and its runs and report in the trackers. Neither loads JAX."""

import contextlib
import logging
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from evosweep.core.errors import InputError, count
from evosweep.record import layout
from evosweep.record.reader import find_runs, load_run
from evosweep.study import files
from evosweep.study.params import read_study
from evosweep.trackers.environment import project_root
from evosweep.trackers.mirror import publish_report, sync

logger = logging.getLogger(__name__)


def report() -> None:
    from evosweep.analysis.report import write_report  # matplotlib, which publishing does without

    runs = read_study().runs()
    logger.info("Wrote %s", write_report(list(runs), files.REPORT, arms=runs))


def publish() -> None:
    """Runs are tracked as they train. This adds those that were pulled, or that were missed."""
    runs, settings = read_study().runs(), files.read_yaml(files.TRACKING)
    checkpoints = kept_checkpoints(runs)
    for folder in runs:
        sync(folder, settings["trackers"], settings, checkpoints.get(folder))
    # A queued experiment, which runs in a copy of the project, is one of several to compare.
    current = list(runs) if project_root().samefile(".") else []
    places = publish_report(
        files.REPORT, settings["study"], settings["trackers"], settings, current
    )

    lines = [f"{name}: {place}" for name, place in places.items()]
    published = f"Published {count(len(runs), 'run')} and the report."
    heading = published if places else "No tracker is chosen."
    logger.info("%s", "\n  ".join([heading, *lines, f"report: {files.REPORT / 'index.html'}"]))
    # No addresses: DVC may commit this file with an experiment.
    files.RECEIPT.write_text(f"{heading}\n")


def kept_checkpoints(folders: Collection[Path]) -> dict[Path, Path]:
    """For those of the runs that are DVC's outputs, the checkpoints that their study has kept."""
    bare = [folder for folder in folders if not (folder / layout.CHECKPOINTS).exists()]
    stores = {above / files.KEPT for folder in bare for above in folder.resolve().parents}
    kept = {
        state: folder / layout.CHECKPOINTS
        for folder, state in _states(find_runs(top for top in stores if top.is_dir()))
        if (folder / layout.CHECKPOINTS).exists()
    }
    return {folder: kept[state] for folder, state in _states(bare) if state in kept}


def _states(folders: Iterable[Path]) -> Iterator[tuple[Path, tuple[str, int]]]:
    """Each run that can be read, with its id and how far it has trained."""
    for folder in folders:
        with contextlib.suppress(InputError, KeyError):
            run = load_run(folder)
            yield folder, (run.manifest["run_id"], run.summary["generations"])
