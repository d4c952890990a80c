"""Show a run's champion play one episode, as a GIF.

evosweep render runs/sac --out episode.gif
"""

import argparse
from pathlib import Path

from evosweep.cli.flags import as_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run folder, finished or not")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.gif", help="what to write")
    parser.add_argument("--seed", metavar="S", default=0, help="of the episode; default: 0")
    parser.add_argument("--steps", metavar="N", default=1000, help="the most shown; default: 1000")
    parser.add_argument("--fps", metavar="N", default=25, help="steps per second; default: 25")
    parser.add_argument(
        "--trust", action="store_true", help="call the run's factory even if it is not your own"
    )


def run(args: argparse.Namespace) -> None:
    from evosweep.api.policies import render

    with as_flags("out", "seed", "steps", "fps"):
        numbers = {"seed": args.seed, "steps": args.steps, "fps": args.fps}
        render(args.folder, args.out, trust=args.trust, **numbers)
