"""Train a population, or a sweep of them. The same command again resumes.

evosweep train learner=ppo env=pendulum seed=1
evosweep train learner.lr=1e-3 'space.clip={low:0.1,high:0.3}'
evosweep train -m learner=ppo,sac env=pendulum seed='range(5)' cluster=slurm
evosweep train --cfg job      prints the composed config, as do Hydra's other flags
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="OVERRIDE", help="key=value")
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="a run for each combination of values"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="list the runs, their steps and memory, and stop"
    )


def run(args: argparse.Namespace) -> None:
    from evosweep.app import hydra_app

    if any(text.startswith("-") for text in args.overrides):
        hydra_app.show(args.overrides)
    else:
        hydra_app.train(args.overrides, multirun=args.multirun, dry_run=args.dry_run)
