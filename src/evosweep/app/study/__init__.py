"""The code behind the stages of `dvc.yaml`. Each runs in the project's folder."""

import argparse
import os
import sys
from collections.abc import Callable

from evosweep.app.cli import exit_status


def run_stage(stage: Callable[..., None], *options: str) -> None:
    """Calls the stage with these options of the command line, and exits as `evosweep` does."""
    parser = argparse.ArgumentParser()
    for name in options:
        parser.add_argument(f"--{name}", required=True)
    arguments = vars(parser.parse_args())
    sys.exit(exit_status(lambda: stage(**arguments)))


def stage_key() -> str:
    """The key of the running `foreach` stage, which DVC cannot quote for a command line."""
    return os.environ["DVC_STAGE"].partition("@")[2]
