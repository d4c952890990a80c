"""Does the return drop where a run is forked, or started from its champion alone?

    python benchmarks/forks.py FILE

It adds a line to the file for each seed that is not yet in it, and prints the file's table.

A finished run on Pendulum goes on with a wider range for `lr`. What counts is the worst of the next
three generations, on 256 unseen episodes.
"""

import json
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import print_table
from search import TASKS, job_for, tested

import evosweep
from evosweep.record.policy import policy_folder, read_champion

CASES = {"PPO": ("pendulum", 300_000), "SAC": ("sac_pendulum", 12_000)}
SEEDS = range(5)
WATCHED = 3  # generations after the start, of which the worst counts


def measure(task: str, steps: int, seed: int, folder: Path) -> dict[str, float]:
    settings = [*TASKS[task].overrides.split(), f"seed={seed}", "devices=1", "trackers=[]"]
    job = job_for([*settings, f"stop.env_steps={steps}"])

    def worst(run: evosweep.Run, first: int) -> float:
        generations = range(first, run.summary["generations"] + 1)
        folders = (policy_folder(run.path, generation, None) for generation in generations)
        return min(tested(job, read_champion(folder)[1]) for folder in folders)

    parent = evosweep.train([*settings, f"stop.env_steps={steps}"], run_dir=folder / "parent")
    last = parent.summary["generations"]
    fork = evosweep.fork(
        parent,
        ["space.lr.high=0.02", f"run_dir={folder / 'fork'}"],
        callback=lambda report: report.generation == last + WATCHED,
    )
    anew = evosweep.train(
        [*settings, f"stop.env_steps={steps}", f"init_policy={parent.path}"],
        run_dir=folder / "anew",
        callback=lambda report: report.generation == WATCHED,
    )
    return {"before": worst(parent, last), "fork": worst(fork, last + 1), "anew": worst(anew, 1)}


def main(file: Path) -> None:
    logging.disable(logging.WARNING)
    rows = list(map(json.loads, file.read_text().splitlines())) if file.exists() else []
    done = {(row["learner"], row["seed"]) for row in rows}
    for learner, seed in [(x, seed) for x in CASES for seed in SEEDS if (x, seed) not in done]:
        with tempfile.TemporaryDirectory() as folder, file.open("a") as out:
            scores = measure(*CASES[learner], seed, Path(folder))
            rows.append({"learner": learner, "seed": seed} | scores)
            out.write(json.dumps(rows[-1]) + "\n")

    def cell(learner: str, key: str) -> str:
        scores = [row[key] for row in rows if row["learner"] == learner]
        return f"{np.median(scores):.0f} ({min(scores):.0f} to {max(scores):.0f})"

    print_table(
        "Median return on Pendulum, and its range",
        ["Learner", "Before", "After a fork", "After init_policy"],
        [[x, *(cell(x, key) for key in ("before", "fork", "anew"))] for x in CASES],
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
