"""Bring the trackers up to date with the records.

evosweep sync runs --to mlflow

Adds only what a tracker lacks, so it is safe to run again, and on any machine that has the folders.
"""

import argparse
import logging
from pathlib import Path

from evosweep.core.errors import InputError, RunError
from evosweep.record.reader import find_runs
from evosweep.trackers.mirror import sync, tracker_names

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="a run folder, or a folder of them"
    )
    parser.add_argument(
        "--to",
        action="append",
        choices=tracker_names(),
        help="a tracker; may be repeated (default: each run's own, or all if it has none)",
    )


def run(args: argparse.Namespace) -> None:
    from evosweep.study.results import kept_checkpoints

    folders = find_runs(args.paths)
    if not folders:
        raise InputError(f"There are no runs in {', '.join(map(str, args.paths))}.")
    errors: list[Exception] = []
    checkpoints = kept_checkpoints(folders)
    for folder in folders:
        try:
            places = sync(folder, args.to, checkpoints=checkpoints.get(folder))
        except (InputError, RunError) as error:
            if len(folders) == 1:
                raise
            logger.warning("%s: %s", folder, error)
            errors.append(error)
        else:
            logger.info("%s", "\n  ".join([str(folder), *(f"{k}: {v}" for k, v in places.items())]))
    if errors:
        raise RunError(f"{len(errors)} of {len(folders)} runs could not be synced.")
