"""A study's report, and its runs and report in the trackers. Neither loads JAX."""

import logging

from evosweep.core.words import count
from evosweep.study import files
from evosweep.study.params import read_study
from evosweep.trackers.mirror import publish_report, sync

logger = logging.getLogger(__name__)


def report() -> None:
    from evosweep.analysis.report import write_report  # matplotlib, which publishing does without

    runs = read_study().runs()
    logger.info("Wrote %s", write_report(list(runs), files.REPORT, arms=runs))


def publish() -> None:
    """Runs are tracked as they train. This adds those that were pulled, or that were missed."""
    runs, settings = read_study().runs(), files.read_yaml(files.TRACKING)
    for folder in runs:
        sync(folder, settings["trackers"], settings)
    places = publish_report(files.REPORT, settings["study"], settings["trackers"], settings)

    lines = [f"{name}: {place}" for name, place in places.items()]
    published = f"Published {count(len(runs), 'run')} and the report."
    heading = published if places else "No tracker is chosen."
    logger.info("%s", "\n  ".join([heading, *lines, f"report: {files.REPORT / 'index.html'}"]))
    # No addresses: DVC may commit this file with an experiment.
    files.RECEIPT.write_text(f"{heading}\n")
