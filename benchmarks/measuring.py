"""Timing whole processes, and printing what was measured."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import evosweep

EVOSWEEP = sys.executable, "-m", "evosweep"
HERE = Path(__file__).resolve().parent
PEERS = HERE.parent / ".peers"
EVORL = PEERS / "evorl/bin/python", HERE / "peers/run_evorl.py"
CORES = len(os.sched_getaffinity(0))
OFFLINE = {"WANDB_MODE": "offline"} | {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
}


class Process(NamedTuple):
    started: float  # in seconds since the epoch
    seconds: float
    peak_mb: float
    output: str
    status: int


class Training(NamedTuple):
    process: Process
    ends: np.ndarray  # of each generation, in seconds since the epoch
    steps: np.ndarray = np.array([])  # the training steps by then, where they are known

    @property
    def first_generation(self) -> float:
        return float(self.ends[0] - self.process.started)

    @property
    def generations(self) -> np.ndarray:
        """From end to end, so with the record. The second is left out: a peer compiles in it."""
        return np.diff(self.ends[1:])


def run(command: Sequence[str | Path], folder: Path, cache: Path, *statuses: int) -> Process:
    """Runs a command that must end with one of the statuses, or else 0. `cache` is JAX's."""
    settings: Mapping[str, str] = os.environ | OFFLINE | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.time()
        process = subprocess.Popen(command, cwd=folder, env=settings, stdout=output, stderr=errors)
        _, ending, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.time() - started, os.waitstatus_to_exitcode(ending)
        output.seek(0)
        errors.seek(0)
        if process.returncode not in (statuses or (0,)):
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{errors.read()}")
        return Process(started, seconds, usage.ru_maxrss / 1024, output.read(), process.returncode)


def train(
    workload: str, cache: Path, *overrides: str, command: Sequence[str] = EVOSWEEP
) -> Training:
    """`evosweep train` in an empty folder, without trackers unless the overrides ask for them."""
    with tempfile.TemporaryDirectory() as folder:
        chosen = f"experiment=bench_{workload}", "run_dir=run", "trackers=[]", *overrides
        process = run([*command, "train", *chosen], Path(folder), cache)
        record = evosweep.load_run(Path(folder, "run"))
        steps = record.members.groupby("generation")["training_steps"].first()
        return Training(process, record.timings["ended"].to_numpy(), steps.to_numpy())


def spread(values: Sequence[float], form: str = ".3g") -> str:
    """The median, and the range if there are several."""
    middle = f"{statistics.median(values):{form}}"
    return middle if len(values) == 1 else f"{middle} ({min(values):{form}}–{max(values):{form}})"


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in (columns, ["---"] * len(columns), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
