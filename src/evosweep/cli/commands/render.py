"""Show a run's champion play one episode, as a GIF."""

import argparse
from pathlib import Path
from typing import Annotated

from evosweep.core.errors import InputError

MOST_STEPS = 10_000  # all frames are held in memory
MOST_FPS = 50  # viewers slow a faster GIF down


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.gif", help="what to write")
    parser.add_argument("--seed", metavar="S", default=0, help="of the episode; default: 0")
    parser.add_argument("--steps", metavar="N", default=1000, help="the most shown; default: 1000")
    parser.add_argument("--fps", metavar="N", default=25, help="steps per second; default: 25")
    parser.add_argument(
        "--trust", action="store_true", help="call the run's factory even if it is not your own"
    )


def run(args: argparse.Namespace) -> None:
    from pydantic import Field

    from evosweep.core.settings import Count, Natural
    from evosweep.core.validation import validate

    if args.out.suffix.lower() != ".gif":
        raise InputError(f"--out: expected a name that ends in .gif, got {args.out}.")
    seed = validate(Natural, args.seed, "--seed")
    steps = validate(Annotated[Count, Field(le=MOST_STEPS)], args.steps, "--steps")
    fps = validate(Annotated[Count, Field(le=MOST_FPS)], args.fps, "--fps")

    from evosweep.policy.rendering import render

    folder, out = args.folder.expanduser(), args.out.expanduser()
    render(folder, out, seed=seed, steps=steps, fps=fps, trust=args.trust)
