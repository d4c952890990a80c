"""Seconds from the command until a member reaches a return, for PBT with PPO beside EvoRL's.

Run it with `make bench`, which installs EvoRL, on a machine that does nothing else.
"""

import argparse
import json
import math
import signal
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from measuring import CORES, EVORL, EVOSWEEP, print_table, run, spread

import evosweep

SEEDS = range(5)
SETTINGS = {"EvoRL, its defaults": "pbt_ppo_by_default", "EvoRL, our sizes": "pbt_ppo"}


class Task(NamedTuple):
    name: str  # in gymnax
    max_steps: int
    target: float


TASKS = {
    "cartpole": Task("CartPole-v1", 500, 475),
    "acrobot": Task("Acrobot-v1", 500, -90),
    "pendulum": Task("Pendulum-v1", 200, -200),
}


def ours(env: str, seed: int, cache: Path) -> tuple[float, float]:
    """The seconds, which are infinite for a miss, and the champion's return on unseen episodes."""
    with tempfile.TemporaryDirectory() as folder:
        chosen = f"env={env}", f"seed={seed}", f"stop.fitness={TASKS[env].target}", "run_dir=run"
        process = run([*EVOSWEEP, "train", *chosen], Path(folder), cache)
        record = evosweep.load_run(Path(folder, "run"))
        reached = record.members["fitness"].max() >= TASKS[env].target
        seconds = record.timings["ended"].iloc[-1] - process.started if reached else math.inf
        return seconds, record.summary["champion"]["return_mean"]


def theirs(workload: str, task: Task, limit: int, cache: Path) -> list[float]:
    """Infinite for a seed that was stopped at the limit. Once most were, the median is known."""
    seconds: list[float] = []
    for seed in SEEDS:
        env = f"env.env_name={task.name}", f"env.max_episode_steps={task.max_steps}"
        end = f"target={task.target}", f"seconds={limit}"
        command = [*EVORL, workload, str(CORES), "1000000", f"seed={seed}", *env, *end]
        process = run(command, cache, cache, 0, -signal.SIGALRM)
        ends = [math.inf] if process.status else json.loads(process.output.splitlines()[-1])
        seconds.append(ends[-1] - process.started)
        if seconds.count(math.inf) > len(SEEDS) / 2:
            break
    return seconds


def beside(seconds: Sequence[float], own: float, limit: int) -> str:
    if math.isinf(median := statistics.median(seconds)):
        return f"over {limit}, {limit / own:.1f}× or more"
    return f"{spread(seconds)}, {median / own:.1f}×"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--patience", type=float, default=4, help="times evosweep's median")
    args = parser.parse_args()
    for env in args.tasks:
        # Both have a compilation cache, which their first seed fills.
        with tempfile.TemporaryDirectory() as cache:
            seconds, returns = zip(*(ours(env, seed, Path(cache)) for seed in SEEDS), strict=True)
            own = statistics.median(seconds)
            rows = [["evosweep", f"{spread(seconds)}; its champions return {spread(returns)}"]]
            for name, workload in SETTINGS.items() if math.isfinite(own) else ():
                limit = math.ceil(args.patience * own)
                taken = theirs(workload, TASKS[env], limit, Path(cache))
                rows.append([name, beside(taken, own, limit)])
        print_table(f"{env}, to a fitness of {TASKS[env].target}", ["", "seconds"], rows)


if __name__ == "__main__":
    main()
