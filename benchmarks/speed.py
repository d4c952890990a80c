"""The four workloads through `evosweep train`, and the peers beside them in turn.

Run it with `make bench`, which installs the peers, on a machine that does nothing else.

`conf/experiment/bench_*.yaml` has their sizes. Each library runs 12 generations with an empty
compilation cache, and then with that cache. Times are medians from the third generation on.
evosweep runs as a command, with its record and checkpoints, while EvoRL's steps are called
directly, on the better of one and two devices. Gradient steps are equal, and evosweep's hybrids
play two or three more episodes.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from measuring import CORES, EVORL, HERE, PEERS, Training, print_table, run, spread, train

GENERATIONS = 12

# One pass of one sample through two hidden layers of 64. A gradient takes three passes.
PASS = 2 * (4 * 64 + 64 * 64 + 64)
CRITIC_STEP = 1 + 2 + 2 * 3  # the next action, two targets, two gradients
FLOPS = {
    "pbt_ppo": PASS * 16 * 10 * 512 * 2 * (1 + 4 * 3),
    "pbt_sac": PASS * 8 * 100 * 256 * (2 * CRITIC_STEP + 3 + 2 * 2),
    "erl_ga": PASS * 200 * 256 * (2 * CRITIC_STEP + 3 + 2),
    "cem_rl": PASS * 8 * 100 * 256 * (2 * CRITIC_STEP + 3 + 2),
}
# EvoRL refuses to run a hybrid on more than one device.
EVORL_DEVICES = {"pbt_ppo": {1, CORES}, "pbt_sac": {1, CORES}, "erl_ga": {1}, "cem_rl": {1}}

Runs = dict[str, list[Training]]
"""By contender. Each round adds a run with an empty compilation cache, then one with a full."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(FLOPS), help=", ".join(FLOPS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-rllib", action="store_true")
    args = parser.parse_args()

    for workload in args.workloads:
        runs = measure(workload, args.rounds)
        report(workload, runs, FLOPS[workload] / matrix_flops_per_second())
        if workload == "pbt_ppo" and not args.no_rllib:
            report_rllib(statistics.median(map(per_generation, runs["evosweep"])))


def measure(workload: str, rounds: int) -> Runs:
    length = f"generations={GENERATIONS}"
    contenders: dict[str, Callable[[Path], Training]] = {
        "evosweep": lambda cache: train(workload, cache, length),
    }
    for devices in sorted(EVORL_DEVICES[workload]):
        contenders[f"EvoRL, {devices} device(s)"] = partial(train_evorl, workload, devices)

    runs: Runs = defaultdict(list)
    for _ in range(rounds):
        for name, contender in contenders.items():
            with tempfile.TemporaryDirectory() as cache:
                runs[name] += [contender(Path(cache)), contender(Path(cache))]
    return runs


def train_evorl(workload: str, devices: int, cache: Path) -> Training:
    process = run([*EVORL, workload, str(devices), str(GENERATIONS)], cache, cache)
    return Training(process, np.array(json.loads(process.output.splitlines()[-1])))


def per_generation(training: Training) -> float:
    return float(np.median(training.generations))


def report(workload: str, runs: Runs, limit: float) -> None:
    def figures(of: list[Training]) -> list[list[float]]:
        starts = [training.first_generation for training in of]
        memory = [training.process.peak_mb for training in of[::2]]
        return [[per_generation(training) for training in of], starts[::2], starts[1::2], memory]

    rows, medians = [], []
    for name, trainings in runs.items():
        *seconds, memory = figures(trainings)
        medians.append([statistics.median(values) for values in (*seconds, memory)])
        share = f"{limit / medians[-1][0]:.0%}"
        rows.append([name, *map(spread, seconds), spread(memory, ".0f"), share])
    ours, theirs = np.array(medians[0]), np.min(medians[1:], axis=0)
    rows.append(["EvoRL's better ÷ evosweep", *(f"{ratio:.2f}" for ratio in theirs / ours), ""])
    # Left to itself EvoRL keeps no compilation cache, so its users start cold every time.
    rows.append(["EvoRL's cold ÷ evosweep's warm", "", "", f"{theirs[1] / ours[2]:.2f}", "", ""])
    print_table(
        f"{workload} on {CORES} cores: median (range). Its matrix products need {limit:.3f} s.",
        ["", "s per generation", "first, cold (s)", "first, warm (s)", "peak MB", "of the limit"],
        rows,
    )


def report_rllib(ours: float) -> None:
    """Each core takes its share of the members. Ray Tune and the fitness episodes cost nothing."""
    command = [PEERS / "rllib/bin/python", HERE / "peers/run_rllib.py", "30"]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(CORES) as pool:
        processes = pool.map(lambda _: run(command, Path(folder), Path(folder)), range(CORES))
        steps = [step for each in processes for step in json.loads(each.output.splitlines()[-1])]
    generations = [step * 16 * 10 / CORES for step in steps]
    ratio = statistics.median(generations) / ours
    print(f"\nRLlib: {spread(generations)} s per generation, {ratio:.0f} times evosweep's.")


def matrix_flops_per_second(size: int = 3072) -> float:
    """The best of several large float32 products, on all cores."""
    matrix, seconds = np.ones((size, size), np.float32), []
    for _ in range(8):
        started = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)


if __name__ == "__main__":
    main()
