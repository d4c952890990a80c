"""Seconds from the command until a policy reaches a return, beside each peer that has the task.

Run it with `make bench`, which installs the peers, on a machine that does nothing else.

evosweep has its defaults, and each peer its own settings for the task. The target is met by the
mean of 16 episodes, so luck may end any of them early. A peer is stopped after `--patience` times
evosweep's median. All have a compilation cache, which their first seed fills.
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

from measuring import CORES, EVORL, EVOSWEEP, HERE, PEERS, print_table, run, spread

import evosweep


class Task(NamedTuple):
    name: str
    overrides: str
    target: float
    peers: Sequence[str]  # each with its learner


AS_PEERS_ON_MINATAR = (
    "learner={num_envs:64,rollout_length:128,minibatch_size:1024,conv_channels:[],activation:relu} "
    "learner.lr=5e-3 learner.entropy_weight=0.01 steps_per_generation=2"
)
TASKS = {
    "pendulum": Task(
        "Pendulum-v1", "env=pendulum", -200, ["rejax:ppo", "rejax:sac", "sbx:sac", "evorl:pbt_ppo"]
    ),
    "breakout": Task("Breakout-MinAtar", "env=breakout", 15, ["rejax:ppo", "purejaxrl:ppo"]),
    "breakout_tuned": Task("Breakout-MinAtar", f"env=breakout {AS_PEERS_ON_MINATAR}", 15, []),
    "hopper": Task("Hopper-v5", "env=gymnasium env.name=Hopper-v5", 1500, ["sbx:ppo", "sbx:sac"]),
}


def ours(task: Task, seed: int, cache: Path) -> tuple[float, float]:
    """The seconds, which are infinite for a miss, and the champion's return on unseen episodes."""
    with tempfile.TemporaryDirectory() as folder:
        chosen = f"seed={seed}", f"stop.fitness={task.target}", "stop.env_steps=1e7", "run_dir=run"
        process = run([*EVOSWEEP, "train", *task.overrides.split(), *chosen], Path(folder), cache)
        record = evosweep.load_run(Path(folder, "run"))
        reached = record.summary["stopped_by"] == "stop.fitness"
        seconds = record.timings["ended"].iloc[-1] - process.started if reached else math.inf
        return seconds, record.summary["champion"]["return_mean"]


def command_of(peer: str, task: Task, seed: int, limit: int) -> list[str | Path]:
    name, _, learner = peer.partition(":")
    if name == "evorl":
        env = f"env.env_name={task.name}", "env.max_episode_steps=200"
        end = f"target={task.target}", f"seconds={limit}"
        return [*EVORL, learner, str(CORES), "1000000", f"seed={seed}", *env, *end]
    python = PEERS / name.replace("purejaxrl", "rejax") / "bin/python"
    arguments = peer, task.name, seed, task.target, limit
    return [python, HERE / "peers/run_to_target.py", *map(str, arguments)]


def theirs(peer: str, task: Task, seeds: int, limit: int, cache: Path) -> list[float]:
    """Infinite for a seed that was stopped at the limit. Once most were, the median is known."""
    seconds: list[float] = []
    for seed in range(seeds):
        process = run(command_of(peer, task, seed, limit), cache, cache, 0, -signal.SIGALRM)
        ends = [math.inf] if process.status else json.loads(process.output.splitlines()[-1])
        seconds.append(ends[-1] - process.started)
        if seconds.count(math.inf) > seeds / 2:
            break
    return seconds


def beside(seconds: Sequence[float], own: float, limit: int) -> str:
    if math.isinf(median := statistics.median(seconds)):
        return f"over {limit}, {limit / own:.1f}× or more"
    return f"{spread(seconds)}, {median / own:.1f}×"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--patience", type=float, default=2, help="times evosweep's median")
    args = parser.parse_args()
    for task in map(TASKS.__getitem__, args.tasks):
        with tempfile.TemporaryDirectory() as cache:
            results = (ours(task, seed, Path(cache)) for seed in range(args.seeds))
            seconds, returns = zip(*results, strict=True)
            own = statistics.median(seconds)
            rows = [["evosweep", f"{spread(seconds)}; its champions return {spread(returns)}"]]
            for peer in task.peers if math.isfinite(own) else ():
                limit = math.ceil(args.patience * own)
                taken = theirs(peer, task, args.seeds, limit, Path(cache))
                rows.append([peer, beside(taken, own, limit)])
        print_table(f"{task.overrides}, to a return of {task.target}", ["", "seconds"], rows)


if __name__ == "__main__":
    main()
