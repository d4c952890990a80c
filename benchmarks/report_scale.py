"""Time and peak memory of `evosweep report` on 100 runs of 64 members × 500 generations.

    python benchmarks/report_scale.py [--keep DIR]

The records come from a toy problem, with the columns of a PPO run, and are split into 10 arms of
10 seeds. Exits with status 1 if the report takes over a minute or 2 GB.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from evosweep.core.space import decode, dimension
from evosweep.record import layout
from evosweep.record.writer import Recorder

ARMS, SEEDS, MEMBERS, GENERATIONS = 10, 10, 64, 500
MOST_SECONDS, MOST_BYTES = 60, 2e9
STEPS_PER_GENERATION = MEMBERS * 5120
SPACE = {
    "lr": {"low": 1e-5, "high": 1e-2, "scale": "log"},
    "discount": {"low": 0.9, "high": 0.999, "scale": "one_minus_log"},
    "gae_lambda": {"low": 0.8, "high": 1.0, "scale": "linear"},
    "clip": {"choices": [0.1, 0.2, 0.3]},
    "entropy_weight": {"low": 1e-4, "high": 0.1, "scale": "log"},
    "value_weight": {"low": 0.1, "high": 1.0, "scale": "linear"},
}
METRICS = ("episode_return", "policy_loss", "value_loss", "entropy", "kl", "gradient_norm")


def simulate(rng: np.random.Generator, replaced: int) -> dict[str, np.ndarray]:
    """Truncation selection, where members learn fastest near a point that drifts."""
    points, skill = rng.random((MEMBERS, len(SPACE))), np.zeros(MEMBERS)
    parent, history = np.arange(MEMBERS), []
    for generation in range(GENERATIONS):
        distance = np.square(points[:, :2] - (0.8 - 0.6 * generation / GENERATIONS)).sum(axis=1)
        skill += 0.006 * (1000 - skill) * np.exp(-12 * distance) + rng.normal(0, 4, MEMBERS) - 1
        fitness = skill + rng.normal(0, 10, MEMBERS)
        history.append((parent, fitness, points))
        order, parent = np.argsort(fitness), np.arange(MEMBERS)
        parent[order[:replaced]] = rng.choice(order[-replaced:], replaced)
        points, skill = points[parent], skill[parent]
        moves = rng.normal(0, 0.04, (replaced, len(SPACE)))
        points[order[:replaced]] = np.clip(points[order[:replaced]] + moves, 0, 1)

    parent, fitness, points = (np.concatenate(column) for column in zip(*history, strict=True))
    generations = np.repeat(np.arange(1, GENERATIONS + 1), MEMBERS)
    values = decode({name: dimension(fields) for name, fields in SPACE.items()}, points)
    return {
        "generation": generations,
        "member": np.tile(np.arange(MEMBERS), GENERATIONS),
        "parent": parent,
        "hp_parent": parent,
        "fitness": fitness,
        "episode_length": np.full(len(fitness), 1000.0),
        "env_steps": generations * STEPS_PER_GENERATION,
        **{layout.HP + name: value for name, value in values.items()},
        **{layout.TRAIN + name: rng.normal(fitness / 1000, 0.1) for name in METRICS},
    }


def write_run(folder: Path, arm: int, seed: int) -> None:
    rng, replaced = np.random.default_rng([arm, seed]), 1 + 2 * arm
    config = {
        "study": "scale",
        "seed": seed,
        "population": MEMBERS,
        "generations": GENERATIONS,
        "steps_per_generation": 10,
        "fitness_episodes": 16,
        "learner": {"name": "toy"},
        "scheduler": {"name": "pbt", "replaced": replaced},
        "env": {"suite": "custom", "name": "Drift"},
        "space": SPACE,
    }
    members = simulate(rng, replaced)
    fitness = members["fitness"].reshape(GENERATIONS, MEMBERS)
    every = np.arange(5, GENERATIONS + 1, 5)
    returns = rng.normal(fitness[every - 1].max(axis=1) - 15, 4)

    folder.mkdir(parents=True)
    recorder = Recorder(folder)
    recorder.begin(config, name=folder.name, fingerprint="0", devices={})
    recorder.append(layout.MEMBERS, members)
    recorder.append(
        layout.EVALUATIONS,
        {
            "generation": every,
            "member": fitness[every - 1].argmax(axis=1),
            "env_steps": every * STEPS_PER_GENERATION,
            "return_mean": returns,
            "return_stderr": np.full(len(every), 4.0),
            "episodes": np.full(len(every), 100),
        },
    )
    recorder.commit(GENERATIONS, GENERATIONS * STEPS_PER_GENERATION)
    champion = {"member": int(fitness[-1].argmax()), "fitness": fitness[-1].max()}
    recorder.finish(champion | {"return_mean": returns[-1], "return_stderr": 4.0, "episodes": 100})


def measure(label: str, runs: Path, out: Path) -> bool:
    """Runs the command in a process of its own, and says whether it kept within the limits."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "evosweep", "report", runs, "--out", out])
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{label}: {seconds:.1f} s, {peak / 1e6:.0f} MB")
    return status == 0 and seconds < MOST_SECONDS and peak < MOST_BYTES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--keep", type=Path, help="a folder in which to keep records and reports")
    kept = parser.parse_args().keep
    with tempfile.TemporaryDirectory() as scratch:
        top = kept or Path(scratch)
        for arm, seed in np.ndindex(ARMS, SEEDS):
            if not (folder := top / "runs" / f"arm{arm}-s{seed}").exists():
                write_run(folder, arm, seed)
        passed = [
            measure(f"{ARMS * SEEDS} runs", top / "runs", top / "many"),
            measure("1 run", folder, top / "one"),
        ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
