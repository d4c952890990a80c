"""One member, as the default scheduler mostly trains, beside one run of each peer.

Run it with `make bench-alone`, which installs the peers, on a machine that does nothing else.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from measuring import CORES, EVOSWEEP, HERE, PEERS, print_table, run, spread

import evosweep


class Workload(NamedTuple):
    overrides: str
    sizes: dict[str, Any]  # the same, for the peers
    peers: dict[str, str]  # each one's environment


def ppo(env: str, steps: int, envs: int, length: int, minibatch: int) -> Workload:
    """The peers' networks take a flat observation, and they normalize only the advantages."""
    learner = (
        f"num_envs:{envs},rollout_length:{length},minibatch_size:{minibatch},conv_channels:[],"
        f"normalize_observations:false,normalize_rewards:false"
    )
    sizes = {"env": env, "steps": steps, "envs": envs, "length": length, "minibatch": minibatch}
    overrides = f"env=gymnax env.name={env} learner={{{learner}}}"
    return Workload(
        overrides, sizes | {"epochs": 4}, dict.fromkeys(["rejax", "purejaxrl"], "rejax")
    )


def sac(env: str, steps: int, batch: int, actor: int, critic: int) -> Workload:
    layers = f"learner.hidden_sizes=[{actor},{actor}] learner.critic_sizes=[{critic},{critic}]"
    overrides = f"learner=sac env=gymnasium env.name={env} learner.batch_size={batch} {layers}"
    sizes = {"env": env, "steps": steps, "length": 8, "batch": batch}
    return Workload(overrides, sizes | {"actor": actor, "critic": critic}, {"sbx": "sbx"})


WORKLOADS = {
    "PPO, CartPole": ppo("CartPole-v1", 2**20, envs=16, length=32, minibatch=128),
    "PPO, Breakout": ppo("Breakout-MinAtar", 2**19, envs=64, length=128, minibatch=1024),
    "SAC, HalfCheetah": sac("HalfCheetah-v5", 16_000, batch=128, actor=64, critic=128),
}


def ours(workload: Workload, cache: Path) -> float:
    """With scoring, the record and checkpoints, from the end of the first generation."""
    budget = f"stop.env_steps={workload.sizes['steps']}", "scheduler=fixed", "population=1"
    rest = "eval={every:0,episodes:1}", "champion.finalists=1", "run_dir=run", "trackers=[]"
    with tempfile.TemporaryDirectory() as folder:
        run([*EVOSWEEP, "train", *workload.overrides.split(), *budget, *rest], Path(folder), cache)
        record = evosweep.load_run(Path(folder, "run"))
        ends, steps = record.timings["ended"], record.members["training_steps"]
    return float(np.ptp(ends) / np.ptp(steps))


def theirs(peer: str, workload: Workload, cache: Path) -> float:
    command = PEERS / workload.peers[peer] / "bin/python", HERE / "peers/run_alone.py", peer
    return float(run([*command, json.dumps(workload.sizes)], cache, cache).output.split()[-1])


def compare(name: str, rounds: int) -> list[str]:
    workload, own = WORKLOADS[name], []
    peers: dict[str, list[float]] = {peer: [] for peer in workload.peers}
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(rounds):
            own.append(1e6 * ours(workload, Path(cache)))
            for peer, taken in peers.items():
                taken.append(1e6 * theirs(peer, workload, Path(cache)))
    ratio = min(map(statistics.median, peers.values())) / statistics.median(own)
    others = ", ".join(f"{peer} {spread(taken, '.4g')}" for peer, taken in peers.items())
    return [name, spread(own, ".4g"), others, f"{ratio:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help="; ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print_table(
        f"Microseconds for a step of training, on {CORES} cores: median (range)",
        ["", "evosweep", "peers", "the fastest ÷ evosweep"],
        (compare(name, args.rounds) for name in args.workloads),
    )


if __name__ == "__main__":
    main()
