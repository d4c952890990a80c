"""Do a curriculum, randomizing and a constraint give what training without them does not?

    python benchmarks/courier.py benchmarks/results/courier.jsonl [--seeds FIRST END]

It adds a line to the file for each run that is not yet in it, and prints the file's table.

PPO trains on `examples/courier.py` for 2 million steps, with scoring included, and its champion
plays 1,000 new episodes. The settings were chosen on other seeds.
"""

import argparse
import itertools
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from measuring import HERE, print_table, spread

import evosweep

STEPS, EPISODES = 2_000_000, 1000
LAGS = 0, 10, 12  # the task's own, the most in training, and more than that
LIMIT = 15

TASK = "env=custom", "env.factory=examples.courier.make", f"stop.env_steps={STEPS}", "trackers=[]"
BY_SUCCESS = "curriculum.distance={easy:0.3,metric:delivered,threshold:0.5}"
PENALTY = "space.reward.energy={low:-0.1,high:-0.0005,scale:log}"
CONSTRAINT = f"constraints.energy.max={LIMIT}"
PBT = "scheduler=pbt", "population=8"
ARMS = {
    "direct": [],
    "direct, PBT": [*PBT],
    "curriculum by schedule": ["curriculum.distance.easy=0.3"],
    "curriculum by success": [BY_SUCCESS],
    "randomized": [BY_SUCCESS, "randomize.lag={low:0,high:10}"],
    "penalty": [BY_SUCCESS, PENALTY],
    "penalty, constrained": [BY_SUCCESS, PENALTY, CONSTRAINT],
    "penalty, PBT": [BY_SUCCESS, PENALTY, *PBT],
    "penalty, PBT, constrained": [BY_SUCCESS, PENALTY, *PBT, CONSTRAINT],
}


def measure(arm: str, seed: int) -> dict[str, Any]:
    """The champion is scored on episodes that the run has not seen, not even at its end."""
    with tempfile.TemporaryDirectory() as folder:
        run = evosweep.train([*TASK, *ARMS[arm]], seed=seed, run_dir=Path(folder, "run"))
        scored = {lag: evosweep.evaluate(run, EPISODES, params={"lag": lag}) for lag in LAGS}
    return {
        "arm": arm,
        "seed": seed,
        "steps": run.summary["env_steps"],
        "return": scored[0]["return_mean"],
        "energy": scored[0]["metrics"]["energy"],
        "delivered": {lag: each["metrics"]["delivered"] for lag, each in scored.items()},
        "weight": run.summary["champion"]["hyperparameters"].get("reward.energy"),
    }


def results_in(file: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, file.read_text().splitlines())) if file.exists() else []


def rows(results: list[dict[str, Any]]) -> Iterator[list[str]]:
    for arm in ARMS:
        if runs := [run for run in results if run["arm"] == arm]:
            yield [
                arm,
                spread([run["return"] for run in runs], ".2f"),
                *(spread([100 * run["delivered"][str(x)] for run in runs], ".0f") for x in LAGS),
                spread([run["energy"] for run in runs], ".1f"),
                f"{sum(run['energy'] <= LIMIT for run in runs)} of {len(runs)}",
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 5), metavar=("FIRST", "END"))
    arguments = parser.parse_args()
    sys.path.append(str(HERE.parent))  # for the example
    done = {(run["seed"], run["arm"]) for run in results_in(arguments.file)}
    for seed, arm in itertools.product(range(*arguments.seeds), ARMS):
        if (seed, arm) not in done:
            result = measure(arm, seed)
            with arguments.file.open("a") as file:
                print(json.dumps(result), file=file)
    header = "Arm", "Return", *(f"Delivered at lag {lag}, %" for lag in LAGS), "Energy"
    print_table("Courier", [*header, f"At most {LIMIT}"], rows(results_in(arguments.file)))


if __name__ == "__main__":
    main()
