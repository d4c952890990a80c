"""The stages of a study's `dvc.yaml`. Each script in a project's `pipelines/` calls one.

A stage runs in the project's folder, and ends the process with the exit status of a command.
It imports its work only when it is called, since most of them can do without JAX.
"""

import argparse
import os
import pkgutil
import sys
import uuid
from collections.abc import Callable
from pathlib import Path

from evosweep import process
from evosweep.cli.main import exit_status

__all__ = ["compose", "publish", "report", "schedule", "train", "watch"]


def watch() -> None:
    """Has `compose` run, in a pipeline of 0.2, and makes the further output that it has there."""
    Path("study").mkdir(exist_ok=True)
    Path("study/watched.txt").write_text(uuid.uuid4().hex)
    Path("study/traces.yaml").touch()


def compose() -> None:
    """Checks `params.yaml`, and writes what each arm is to train."""
    run_stage(work("configs", "write_arms"))


def train() -> None:
    """Finishes the runs of `--arm`, which is on the command line, or only those of `--seed`."""
    run_stage(work("training", "train"), "arm", "seed")


def schedule() -> None:
    """Writes the configs of an arm that replays, confirms or forks another."""
    run_stage(lambda: work("configs", "write_derived")(arm=stage_key()))


def report() -> None:
    """Compares the arms."""
    run_stage(work("results", "report"))


def publish() -> None:
    """Brings the trackers up to date with the runs and the report."""
    run_stage(work("results", "publish"))


def run_stage(stage: Callable[..., None], *options: str) -> None:
    """Calls the stage with these options of the command line, and exits as `evosweep` does."""
    parser = argparse.ArgumentParser()
    for name in options:
        parser.add_argument(f"--{name}", required=name != "seed")
    arguments = vars(parser.parse_args())
    process.begin_command()
    if "arm" not in options:
        process.take_gpu_memory_as_needed()
    sys.exit(exit_status(lambda: stage(**arguments)))


def stage_key() -> str:
    """The key of the running `foreach` stage, which DVC cannot quote for a command line."""
    return os.environ["DVC_STAGE"].partition("@")[2]


def work(module: str, function: str) -> Callable[..., None]:
    """A function of `evosweep.study`, imported when it is called: by then Ctrl-C is safe."""
    return lambda **options: pkgutil.resolve_name(f"evosweep.study.{module}:{function}")(**options)
