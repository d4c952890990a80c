"""Run folders that evosweep has written. They never change: a new format gets new ones.

Each has two generations, its command in `overrides.txt`, any code of the user's in `own.py`, and in
`actions.json` what its policy did then. `format_1` is from 0.1, and `release_0.2` has format 1 too.
"""

import runpy
import shutil
from pathlib import Path

import evosweep

HERE = Path(__file__).parent
SAMPLES = sorted(
    file.parent.relative_to(HERE).as_posix() for file in HERE.glob("*/*/manifest.json")
)


def opened(sample):
    """A copy in `run`, with the user's code beside it."""
    shutil.copytree(HERE / sample, "run")
    for file in Path("run").glob("own.py"):
        shutil.move(file, ".")
    return evosweep.load_run("run")


def command_of(sample):
    return (HERE / sample / "overrides.txt").read_text().split()


def objects_of(sample):
    """What its `train` was given from Python."""
    return {"env": runpy.run_path("own.py")["REACH"]} if sample.endswith("/object") else {}
