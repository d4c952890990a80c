"""Score a run's champion on new episodes."""

import argparse
import json
from pathlib import Path

from evosweep.cli.flags import as_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument("--episodes", metavar="N", help="default: the run's eval.episodes")
    parser.add_argument("--seed", metavar="S", default=0, help="of the episodes; default: 0")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--trust", action="store_true", help="call the run's factory even if it is not your own"
    )


def run(args: argparse.Namespace) -> None:
    from evosweep.api.policies import evaluate
    from evosweep.run import messages

    with as_flags("episodes", "seed"):
        scored = evaluate(args.folder, args.episodes, seed=args.seed, trust=args.trust)
    print(json.dumps(scored) if args.json else f"return {messages.score(scored)} episodes")
