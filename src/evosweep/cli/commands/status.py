"""List the runs in a folder: finished, running, interrupted or failed, and why.

evosweep status runs/baselines

The best fitness is the highest so far, and the leader is the member that reached it, or else the
champion. The budget is whichever of generations, stop.env_steps and stop.seconds will end the run
at its recent pace. A stopped run's generations and steps are those of its latest checkpoint.

With --json, each run has path, status, reason, generations, generations_wanted, env_steps, fitness
(its name), best_fitness, leader (its member and generation), budget (its name, limit and what is
spent), seconds_left, and the champion's fitness_mean, fitness_stderr, return_mean and
return_stderr.
"""

import argparse
import json
import logging
from pathlib import Path

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", type=Path, metavar="DIR", help="default: runs/ and study/"
    )
    parser.add_argument("--json", action="store_true", help="print a list of objects")


def run(args: argparse.Namespace) -> None:
    from evosweep.record.reader import find_runs
    from evosweep.run import overview

    usual = [folder for folder in map(Path, ("runs", "study")) if folder.is_dir()]
    folders = [args.folder.expanduser()] if args.folder else usual
    rows = [overview.status_row(path) for path in find_runs(folders)]
    if args.json:
        print(json.dumps(rows, indent=2))
    elif rows:
        print(overview.table([overview.status_cells(row) for row in rows]), flush=True)
        logger.info("%s.", overview.tally(row["status"] for row in rows))
    else:
        logger.info("There are no runs in %s.", args.folder or "runs/ or study/")
