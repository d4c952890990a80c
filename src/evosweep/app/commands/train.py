"""Train a population, or resume the run that the same overrides started.

evosweep train learner=ppo env=pendulum seed=1
evosweep train learner.lr=1e-3 'space.clip={low:0.1,high:0.3}'
evosweep train --cfg job      prints the composed config, as do Hydra's other flags
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="OVERRIDE", help="key=value")


def run(args: argparse.Namespace) -> None:
    if any(text.startswith("-") for text in args.overrides):
        from evosweep.app.hydra_app import run_hydra

        run_hydra(args.overrides)
    else:
        from evosweep.app.api import train

        train(args.overrides)
