"""A population of 8 on a Gymnasium environment, beside 8 runs of Stable-Baselines3.

Run it with `make bench-simulators`, on a machine that does nothing else.

Both have the learner's usual sizes, and score on one episode. An update of evosweep's SAC takes two
steps of the critics, and Stable-Baselines3's takes one.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from measuring import EVOSWEEP, Training, print_table, run, spread

import evosweep

HERE = Path(__file__).resolve().parent
MEMBERS = 8
CORES = min(len(os.sched_getaffinity(0)), MEMBERS)
WORKLOADS = (
    "ppo:CartPole-v1",
    "ppo:Acrobot-v1",
    "ppo:LunarLander-v3",
    "ppo:Hopper-v5",
    "sac:Pendulum-v1",
)


def ours(learner: str, name: str, generations: int, folder: Path) -> tuple[Training, float]:
    """On a second start. Also the share of the cores' time that went into the simulator."""
    task = f"learner={learner}", "env=gymnasium", f"env.name={name}", "~tuning", "scheduler=fixed"
    sizes = f"population={MEMBERS}", f"generations={generations}", "fitness_episodes=1"
    rest = "eval={every:0,episodes:1}", "champion.finalists=1", "trackers=[]"
    command = *EVOSWEEP, "train", *task, *sizes, *rest
    run([*command, "generations=1", "run_dir=first"], folder, folder)
    process = run([*command, "run_dir=run"], folder, folder)
    timings = evosweep.load_run(folder / "run").timings
    training = Training(process, timings["ended"].to_numpy())
    inside = timings["simulator_seconds"][2:].sum()
    return training, inside / (CORES * training.generations.sum())


def theirs(learner: str, name: str, generations: int, folder: Path) -> Training:
    """Each core has a process with its share of the runs."""

    def train(core: int) -> Training:
        runs = len(range(core, MEMBERS, CORES))
        arguments = learner, name, str(runs), str(generations)
        process = run([sys.executable, HERE / "peers/run_sb3.py", *arguments], folder, folder)
        return Training(process, np.array(json.loads(process.output.splitlines()[-1])))

    with ThreadPoolExecutor(CORES) as pool:
        each = list(pool.map(train, range(CORES)))
    return Training(each[0].process, np.mean([training.ends for training in each], axis=0))


def compare(workload: str, rounds: int, generations: int) -> list[str]:
    arguments, mine, shares, peers = (*workload.split(":"), generations), [], [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            training, share = ours(*arguments, Path(folder))
            mine.append(training)
            shares.append(share)
            peers.append(theirs(*arguments, Path(folder)))
    paces = [[float(np.median(x.generations)) for x in runs] for runs in (mine, peers)]
    ratio = statistics.median(paces[1]) / statistics.median(paces[0])
    starts = [statistics.median(x.first_generation for x in runs) for runs in (mine, peers)]
    inside = f"{statistics.median(shares):.0%}"
    return [
        workload,
        *map(spread, paces),
        f"{ratio:.1f}",
        inside,
        "{:.0f} / {:.0f}".format(*starts),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help="LEARNER:ENVIRONMENT")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--generations", type=int, default=6)
    args = parser.parse_args()
    print_table(
        f"Seconds per generation on {CORES} cores: median (range)",
        ["", "evosweep", "Stable-Baselines3", "ratio", "in the simulator", "first generation (s)"],
        [compare(workload, args.rounds, args.generations) for workload in args.workloads],
    )


if __name__ == "__main__":
    main()
