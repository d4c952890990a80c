"""evosweep's defaults beside one run of Stable-Baselines3, on Hopper at equal steps.

    python benchmarks/one_run.py FILE [--picture GIF PNG]

It adds a line to the file for each run that is not yet in it, and prints the file's table. Each run
has one core. Its seconds are those of the whole command, with compiling and all scoring. Only
evosweep's scoring counts toward the steps. The README's picture takes a GIF from `evosweep render`.
"""

import argparse
import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Queue
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from measuring import EVOSWEEP, HERE, print_table, run, spread
from PIL import Image, ImageSequence

import evosweep

TASK, STEPS, SEEDS = "Hopper-v5", 500_000, range(5)
OURS, THEIRS = "evosweep", "Stable-Baselines3"


def command(library: str, seed: int) -> list[Any]:
    if library == THEIRS:
        return [sys.executable, HERE / "peers/run_sb3_once.py", TASK, str(STEPS), str(seed)]
    task = "env=gymnasium", f"env.name={TASK}", f"stop.env_steps={STEPS}", f"seed={seed}"
    return [*EVOSWEEP, "train", *task, "run_dir=run"]


def measure(library: str, seed: int, core: int, kept: Path) -> dict[str, Any]:
    folder = kept / f"{library}-{seed}"
    folder.mkdir()
    process = run(["taskset", "-c", str(core), *command(library, seed)], folder, folder)
    line = {"library": library, "seed": seed, "seconds": round(process.seconds)}
    if library == THEIRS:
        return line | json.loads(process.output.splitlines()[-1])
    record = evosweep.load_run(folder / "run")
    curve = record.members.groupby("env_steps")["train.episode_return"].mean().dropna()
    champion = record.summary["champion"]["return_mean"]
    return line | {"return": champion, "curve": list(map(list, curve.round(1).items()))}


def draw(results: pd.DataFrame, episode: Path, file: Path) -> None:
    figure = Figure((9, 2.9), layout="constrained")
    film, plot = figure.subplots(1, 2, width_ratios=[1, 1.2])
    frames = [np.asarray(x.convert("RGB")) for x in ImageSequence.Iterator(Image.open(episode))]
    third = frames[0].shape[1] // 3
    film.imshow(np.hstack([frame[:, third:-third] for frame in frames[-110::28]]))
    film.set_title(f"A champion on {TASK}")
    film.set_axis_off()
    steps = np.linspace(25_000, STEPS, 20)
    for library, colour in ((OURS, "#0072B2"), (THEIRS, "#D55E00")):
        rows = results[results["library"] == library]
        curves = np.array([np.interp(steps, *np.transpose(curve)) for curve in rows["curve"]])
        seconds = steps / STEPS * rows["seconds"].median()  # as if at an even pace
        plot.plot(seconds, np.median(curves, 0), color=colour, label=library)
        plot.fill_between(seconds, curves.min(0), curves.max(0), color=colour, alpha=0.15, lw=0)
    plot.set(xlabel="Seconds on one core", ylabel="Return in training", xlim=(0, None))
    plot.set_title(f"{STEPS:,} steps: median and range of {len(SEEDS)} seeds")
    plot.legend(frameon=False, loc="lower right")
    plot.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--picture", nargs=2, type=Path, metavar=("GIF", "PNG"))
    args = parser.parse_args()
    args.file.touch()
    done = {(x["library"], x["seed"]) for x in map(json.loads, args.file.read_text().splitlines())}
    cores: Queue[int] = Queue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def add(case: tuple[str, int]) -> None:
        line = measure(*case, core := cores.get(), kept)
        cores.put(core)
        with args.file.open("a") as file:
            print(json.dumps(line), file=file)

    if cases := [(x, seed) for x in (THEIRS, OURS) for seed in SEEDS if (x, seed) not in done]:
        kept = Path(tempfile.mkdtemp(prefix="one-run-"))
        print(f"The runs stay in {kept}.", flush=True)
        with ThreadPoolExecutor(cores.qsize()) as pool:
            list(pool.map(add, cases))

    results = pd.read_json(args.file, lines=True)
    rows = (
        [library, *(spread(rows[name].tolist(), ",.0f") for name in ("return", "seconds"))]
        for library, rows in results.groupby("library")
    )
    print_table(f"{TASK}, {STEPS:,} steps: median (range)", ["", "return", "seconds"], rows)
    if args.picture:
        draw(results, *args.picture)


if __name__ == "__main__":
    main()
