"""The commands that use a run's champion. Their flags are the arguments of `api/policies.py`."""

import argparse
import contextlib
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from evosweep.cli import AddCommand
from evosweep.core.errors import InputError


def add_commands(add: AddCommand) -> None:
    def add_with_run(command: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        parser = add(command)
        parser.add_argument(
            "folder",
            type=Path,
            metavar="RUN",
            help="a run, finished or not, or a policy it kept",
        )
        parser.add_argument(
            "--trust", action="store_true", help="call the code that it names, even if not your own"
        )
        return parser

    parser = add_with_run(evaluate)
    parser.add_argument("--episodes", metavar="N", help="default: the run's eval.episodes")
    parser.add_argument("--seed", metavar="S", default=0, help="of the episodes; default: 0")
    parser.add_argument(
        "--params", nargs="+", default=[], metavar="NAME=VALUE", help="changes to env.params"
    )
    parser.add_argument(
        "--actions", choices=("greedy", "sampled"), help="default: the run's scoring.actions"
    )
    parser.add_argument("--against", metavar="OTHER", help="in a game, the run in the other seats")
    parser.add_argument("--json", action="store_true", help="print JSON")

    parser = add_with_run(export)
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="where to write")
    parser.add_argument(
        "--register", metavar="NAME", help="add it to MLflow's registry, linked to the run"
    )

    parser = add_with_run(render)
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.gif", help="what to write")
    parser.add_argument("--seed", metavar="S", default=0, help="of the episode; default: 0")
    parser.add_argument("--steps", metavar="N", default=1000, help="the most shown; default: 1000")
    parser.add_argument("--fps", metavar="N", default=25, help="steps per second; default: 25")


def evaluate(args: argparse.Namespace) -> None:
    """Score a run's champion on new episodes.

    evosweep evaluate runs/sac --episodes 1000
    evosweep evaluate runs/sac --params gravity=12 --json
    """
    from evosweep.api import policies
    from evosweep.config.overrides import as_settings
    from evosweep.core.constraints import verdict
    from evosweep.record.policy import run_holding
    from evosweep.run import messages

    with _as_flags("episodes", "seed", "params"):
        params = as_settings(args.params, "params")
        flags = {"seed": args.seed, "actions": args.actions, "trust": args.trust}
        flags["against"] = args.against
        scored = policies.evaluate(args.folder, args.episodes, params=params, **flags)
    if args.json:
        print(json.dumps(scored))
        return
    config = run_holding(args.folder.expanduser()).config
    print(f"{messages.result(scored, config)} episodes")
    if config["constraints"]:
        print(f"constraints {verdict(config, scored)}")
    if scored["metrics"]:
        print(messages.means(scored["metrics"]))


def export(args: argparse.Namespace) -> None:
    """Write a run's champion as ONNX and as an MLflow model.

    evosweep export runs/sac --out exported

    DIR/policy.onnx takes `obs` and gives the greedy `action`, in the environment's own units. It is
    compared with the JAX policy before it is written. DIR/mlflow_model holds the same graph.
    """
    from evosweep.api import policies

    policies.export(args.folder, args.out, register=args.register, trust=args.trust)


def render(args: argparse.Namespace) -> None:
    """Show a run's champion play one episode, as a GIF.

    evosweep render runs/sac --out episode.gif
    """
    from evosweep.api import policies

    with _as_flags("out", "seed", "steps", "fps"):
        numbers = {"seed": args.seed, "steps": args.steps, "fps": args.fps}
        policies.render(args.folder, args.out, trust=args.trust, **numbers)


@contextlib.contextmanager
def _as_flags(*names: str) -> Iterator[None]:
    """Words an error about one of these arguments as one about its flag."""
    try:
        yield
    except InputError as error:
        if re.split("[.:]", str(error))[0] in names:
            raise InputError(f"--{error}") from None
        raise
