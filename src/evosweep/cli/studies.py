"""The commands that make a DVC project and work on its study."""

import argparse
import json
import logging
import os
import shlex
from pathlib import Path

from evosweep.cli import AddCommand
from evosweep.core.errors import InputError

logger = logging.getLogger(__name__)


def add_commands(add: AddCommand) -> None:
    parser = add(init)
    parser.add_argument("folder", type=Path, metavar="DIR", help="the project's folder")

    parser = add(study)
    actions = parser.add_subparsers(required=True, metavar="ACTION", dest="action")

    def action(name: str, text: str) -> argparse.ArgumentParser:
        return actions.add_parser(name, help=text, description=text)

    plan = action("plan", "list which runs would be trained, continued or only scored, and why")
    plan.add_argument("--json", action="store_true", help="print a list of objects")
    run = action("run", "do what `dvc repro` does, with several runs at a time")
    run.add_argument("-j", "--jobs", type=int, default=2, metavar="N", help="runs at a time (2)")
    run.add_argument(
        "--launcher",
        default=os.environ.get("EVOSWEEP_LAUNCHER", ""),
        metavar="COMMAND",
        help="is put before each run, such as 'srun --gpus=1' (default: $EVOSWEEP_LAUNCHER)",
    )
    clean = action("clean", "delete the checkpoints that are kept for continuing finished runs")
    clean.add_argument(
        "--all", action="store_true", help="also unfinished runs, and what evosweep 0.2 kept"
    )


def init(args: argparse.Namespace) -> None:
    """Start a DVC project of your own, with a sample environment and a study of it.

    evosweep init my-study

    DIR is made if need be, and becomes a git repository. No file in it is overwritten.
    """
    from evosweep.study.project import create_project

    folder = args.folder.expanduser()
    create_project(folder)
    logger.info(
        "Made a project in %s. Its study is in params.yaml, and its environment in tasks/.\n"
        "  cd %s\n  dvc repro",
        *(folder, shlex.quote(str(folder))),
    )


def study(args: argparse.Namespace) -> None:
    """Plan the study of this DVC project, run it in parallel, or free its checkpoints.

    evosweep study plan
    evosweep study run --jobs 4

    Run it in the folder that holds params.yaml and dvc.yaml.
    """
    if not Path("dvc.yaml").is_file():
        raise InputError(
            f"{Path.cwd()} has no dvc.yaml. Run this in a project that `evosweep init` made."
        )
    {"plan": _plan, "run": _run, "clean": _clean}[args.action](args)


def _plan(args: argparse.Namespace) -> None:
    from evosweep.study.params import read_study

    study = read_study()

    from evosweep.study.plan import describe, make_plan

    plan = make_plan(study)
    rows = [{"run": t.name, "action": step.action, "why": step.reason} for t, step in plan.items()]
    print(json.dumps(rows, indent=2, ensure_ascii=False) if args.json else describe(rows))


def _run(args: argparse.Namespace) -> None:
    from evosweep.study.params import read_study
    from evosweep.study.training import Batch

    if args.jobs < 1:
        raise InputError(f"--jobs: expected at least 1, got {args.jobs}.")
    batch = Batch(read_study(), args.jobs, args.launcher)
    try:
        batch.run()
    finally:
        if table := batch.table():
            print(table, flush=True)


def _clean(args: argparse.Namespace) -> None:
    from evosweep.study.store import clean

    logger.info("%s", clean(everything=args.all))
