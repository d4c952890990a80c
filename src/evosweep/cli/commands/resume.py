"""Continue a run from the config that it stores, or extend a finished one.

evosweep resume runs/sac
evosweep resume runs/sac generations=100
evosweep resume runs/sac stop.env_steps=1e8 trackers=[]
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="a new end, or other devices or trackers"
    )
    parser.add_argument(
        "--changed-code",
        action="store_true",
        help="go on although your code or its data has changed, and record that",
    )
    parser.add_argument(
        "--trust", action="store_true", help="call the run's factories even if not your own"
    )


def run(args: argparse.Namespace) -> None:
    from evosweep.config.overrides import changes_to_resume
    from evosweep.record.reader import load_run

    stored, settings = load_run(args.folder.expanduser()), changes_to_resume(args.overrides)

    from evosweep.run.training import resume_run  # loads JAX, so only now

    resume_run(stored, settings, changed_code=args.changed_code, trust=args.trust)
