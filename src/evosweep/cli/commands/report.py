"""Write a page, figures and tables about one run, or compare many.

evosweep report runs/baselines --out report

Each PATH is a run folder, or a folder with runs below it. Runs are grouped into arms by the config
keys that differ, seed aside. The page, DIR/index.html, works offline and on its own. In a
comparison, it links to a page for each run in DIR/pages.
"""

import argparse
import logging
from pathlib import Path

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="where the runs are")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="where to write")


def run(args: argparse.Namespace) -> None:
    from evosweep.record.reader import load_run, require_runs

    runs = require_runs(args.paths)
    if len(runs) == 1:
        # Among many, a damaged run is flagged. Alone, it leaves nothing to report.
        alone = load_run(runs[0])
        _ = alone.members, alone.evaluations, alone.timings

    from evosweep.analysis.report import write_report

    logger.info("Wrote %s", write_report(runs, args.out.expanduser()))
