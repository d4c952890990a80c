"""One member with the defaults, on tasks that have published scores.

Each run has a core to itself. Its folder and a line in `results.jsonl` stay in the output folder,
so the same command goes on after a stop. All runs together take about three hours of one core.
"""

import argparse
import json
import os
import queue
import re
import statistics
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from measuring import EVOSWEEP, OFFLINE, print_table

import evosweep

SEEDS = 0, 1, 2


class Case(NamedTuple):
    learner: str
    task: str
    steps: int
    must_reach: float
    aim: float | None = None

    def name(self, seed: int) -> str:
        return f"{self.learner}-{self.task}-s{seed}"

    def overrides(self, seed: int) -> list[str]:
        suite = "gymnax" if self.task.endswith("MinAtar") else "gymnasium"
        chosen = f"learner={self.learner}", f"env={suite}", f"env.name={self.task}"
        alone = "scheduler=fixed", "population=1", f"stop.env_steps={self.steps}"
        return [*chosen, *alone, f"seed={seed}", "trackers=[]"]


# docs/benchmarks.md names the sources of the last two columns.
CASES = [
    Case("pqn", "Asterix-MinAtar", 10**7, 15, 23),
    Case("pqn", "Breakout-MinAtar", 10**7, 28, 50),
    Case("pqn", "Freeway-MinAtar", 10**7, 58, 63),
    Case("pqn", "SpaceInvaders-MinAtar", 10**7, 131, 145),
    Case("ppo", "HalfCheetah-v5", 10**6, 1443, 5819),
    Case("ppo", "Hopper-v5", 10**6, 2383, 2410),
    Case("ppo", "Walker2d-v5", 10**6, 2288, 3479),
    Case("sac", "HalfCheetah-v5", 10**5, 6156, 7744),
    Case("sac", "Hopper-v5", 10**5, 1103, 1813),
    Case("sac", "Walker2d-v5", 10**5, 690, 2277),
    Case("erl_ga", "Swimmer-v5", 2 * 10**6, 300, 355),
    Case("dqn", "MountainCar-v0", 120_000, -101),
    Case("dqn", "LunarLander-v3", 10**5, 154),
]


def attempt(case: Case, seed: int, folder: Path, core: int) -> dict[str, Any]:
    """Trains the run as far as it gets. The result has a return only if that is its end."""
    path = folder / case.name(seed)
    pinned = "taskset", "--cpu-list", str(core)
    command = [*pinned, *EVOSWEEP, "train", *case.overrides(seed), f"run_dir={path}"]
    with (folder / f"{path.name}.log").open("a") as log:
        process = subprocess.Popen(command, env=os.environ | OFFLINE, stdout=log, stderr=log)
        _, ending, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(ending)
    result = {"run": path.name, "cpu_seconds": usage.ru_utime + usage.ru_stime}
    if process.returncode:
        print(f"{path.name} did not finish. See {log.name}", flush=True)
        return result
    summary = evosweep.load_run(path).summary
    return result | {"return": summary["champion"]["return_mean"], "steps": summary["env_steps"]}


def train_missing(cases: Sequence[Case], folder: Path) -> None:
    cores: queue.Queue[int] = queue.Queue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def train(case: Case, seed: int) -> None:
        if case.name(seed) in results_in(folder):
            return
        core = cores.get()
        try:
            result = attempt(case, seed, folder, core)
        finally:
            cores.put(core)
        with (folder / "results.jsonl").open("a") as file:
            print(json.dumps(result), file=file)

    pool = ThreadPoolExecutor(cores.qsize())
    try:
        for future in [pool.submit(train, case, seed) for seed in SEEDS for case in cases]:
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def results_in(folder: Path) -> dict[str, dict[str, Any]]:
    """Those of the finished runs by name, with the time of all their attempts."""
    file, runs = folder / "results.jsonl", {}
    for line in map(json.loads, file.read_text().splitlines() if file.exists() else ()):
        earlier = runs.get(line["run"], {}).get("cpu_seconds", 0)
        runs[line["run"]] = line | {"cpu_seconds": earlier + line["cpu_seconds"]}
    return {name: result for name, result in runs.items() if "return" in result}


def rows(cases: Sequence[Case], folder: Path) -> Iterator[list[str]]:
    results = results_in(folder)
    for case in cases:
        if all(case.name(seed) in results for seed in SEEDS):
            runs = [results[case.name(seed)] for seed in SEEDS]
            returns = [run["return"] for run in runs]
            median = statistics.median(returns)
            yield [
                *(f"`{case.learner}`", case.task, f"{max(run['steps'] for run in runs):,}"),
                f"{statistics.median(run['cpu_seconds'] for run in runs) / 60:.1f}",
                ", ".join(map(rounded, returns)),
                f"**{rounded(median)}**",
                rounded(statistics.median(last_return(folder / run["run"]) for run in runs)),
                *(beside(median, published) for published in (case.must_reach, case.aim)),
            ]


def last_return(path: Path) -> float:
    """That of the policy with which the run ended, in the race of its finalists."""
    summary = evosweep.load_run(path).summary
    finalists = summary["champion"]["finalists"]
    return next(x["fitness_mean"] for x in finalists if x["generation"] == summary["generations"])


def beside(median: float, published: float | None) -> str:
    return "" if published is None else f"{published:,}" + " (missed)" * (median < published)


def rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 200 else f"{value:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern, such as 'sac-|Swimmer'")
    parser.add_argument("--out", type=Path, default=Path("runs/scores"))
    arguments = parser.parse_args()
    cases = [case for case in CASES if re.search(arguments.only, f"{case.learner}-{case.task}")]
    arguments.out.mkdir(parents=True, exist_ok=True)
    train_missing(cases, arguments.out)
    header = "Learner", "Task", "Steps", "Minutes", "Seeds 0, 1, 2", "Median", "Last"
    print_table("Published scores", [*header, "Target", "Aim"], rows(cases, arguments.out))


if __name__ == "__main__":
    main()
