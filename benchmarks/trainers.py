"""What evosweep and Ray Tune's PBT cost by themselves, with a trainer that does nothing.

Run it with `make bench-trainers`, which installs Tune, on a machine that does nothing else.
"""

import argparse
import json
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from measuring import EVOSWEEP, print_table, run, spread

import evosweep

HERE = Path(__file__).resolve().parent
MEMBERS = 16
SETTLING = 2  # generations that do not count toward the pace
TUNE_MODES = ("synch", "asynch", "synch-resident", "asynch-resident")

Ends = list[float]
"""Of each generation, in seconds from the command's start."""


def ours(trackers: str, folder: Path) -> Ends:
    """It takes so many generations for the checkpoints and the trackers to count."""
    overrides = (
        *("learner=custom", "learner.factory=idle.Idle", "space.lr={low:1e-4,high:0.5,scale:log}"),
        *(f"population={MEMBERS}", "generations=1000", f"trackers={trackers}", "run_dir=run"),
    )
    process = run([*EVOSWEEP, "train", *overrides], folder, folder / "cache")
    return (evosweep.load_run(folder / "run").timings["ended"] - process.started).tolist()


def tunes(mode: str, folder: Path) -> Ends:
    """A generation is as many results as there are members."""
    python, script = HERE.parent / ".peers/tune/bin/python", HERE / "peers/run_tune.py"
    process = run([python, script, str(MEMBERS), "8", mode], folder, folder / "cache")
    arrivals = json.loads(process.output.splitlines()[-1])
    return [time - process.started for _, time in arrivals[MEMBERS - 1 :: MEMBERS]]


def milliseconds_per_turn(ends: Ends) -> float:
    return 1000 * (ends[-1] - ends[SETTLING - 1]) / (len(ends) - SETTLING) / MEMBERS


def main(rounds: int, modes: list[str]) -> None:
    contenders: dict[str, Callable[[Path], Ends]] = {
        "evosweep, no trackers": partial(ours, "[]"),
        "evosweep, both trackers": partial(ours, "[mlflow,wandb]"),
        **{f"Ray Tune, {mode}": partial(tunes, mode) for mode in modes},
    }
    measured: dict[str, list[Ends]] = defaultdict(list)
    for _ in range(rounds):
        for name, contender in contenders.items():
            with tempfile.TemporaryDirectory() as folder:
                shutil.copy(HERE / "idle.py", folder)
                measured[name].append(contender(Path(folder)))
    print_table(
        f"{MEMBERS} members that do nothing",
        ["", "ms per member and generation", "First generation (s)"],
        (
            [name, spread([*map(milliseconds_per_turn, runs)]), spread([ends[0] for ends in runs])]
            for name, runs in measured.items()
        ),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--modes", nargs="*", choices=TUNE_MODES, default=TUNE_MODES)
    main(**vars(parser.parse_args()))
