"""Score a run's champion on new episodes.

evosweep evaluate runs/sac --episodes 1000
evosweep evaluate runs/sac --params gravity=12 --json
"""

import argparse
import json
from pathlib import Path
from typing import Any

from evosweep.cli.flags import as_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run folder, finished or not")
    parser.add_argument("--episodes", metavar="N", help="default: the run's eval.episodes")
    parser.add_argument("--seed", metavar="S", default=0, help="of the episodes; default: 0")
    parser.add_argument(
        "--params", nargs="+", default=[], metavar="NAME=VALUE", help="changes to env.params"
    )
    parser.add_argument(
        "--actions", choices=("greedy", "sampled"), help="default: the run's scoring.actions"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--trust", action="store_true", help="call the run's factory even if it is not your own"
    )


def run(args: argparse.Namespace) -> None:
    from evosweep.api.policies import evaluate
    from evosweep.config.overrides import as_settings
    from evosweep.record.reader import load_run
    from evosweep.run import messages

    with as_flags("episodes", "seed", "params"):
        asked: dict[str, Any] = {
            "params": as_settings(args.params, "params"),
            "actions": args.actions,
        }
        scored = evaluate(args.folder, args.episodes, seed=args.seed, trust=args.trust, **asked)
    if args.json:
        print(json.dumps(scored))
        return
    print(f"{messages.result(scored, load_run(args.folder.expanduser()).config)} episodes")
    if scored["metrics"]:
        print(messages.means(scored["metrics"]))
