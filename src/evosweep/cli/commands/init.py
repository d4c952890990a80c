"""Start a DVC project of your own, with a sample environment and a study of it.

evosweep init my-study

DIR is made if need be, and becomes a git repository. No file in it is overwritten.
"""

import argparse
import logging
import shlex
from pathlib import Path

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the project's folder")


def run(args: argparse.Namespace) -> None:
    from evosweep.study.project import create_project

    folder = args.folder.expanduser()
    create_project(folder)
    logger.info(
        "Made a project in %s. Its study is in params.yaml, and its environment in tasks/.\n"
        "  cd %s\n  dvc repro",
        *(folder, shlex.quote(str(folder))),
    )
