"""The CPU time of one decision of `pb2`, by population, with six hyperparameters."""

import time

import numpy as np
import yaml

from evosweep.config.keys import CONFIG_DIR
from evosweep.core.space import Interval
from evosweep.schedulers import pb2

SPACE = {f"x{i}": Interval(low=0, high=1) for i in range(6)}
CONFIG = pb2.Config(**yaml.safe_load((CONFIG_DIR / "scheduler" / "pb2.yaml").read_text()))


def slowest_decision(members: int, generations: int = 4) -> float:
    scheduler, rng = pb2.build(CONFIG, SPACE, members), np.random.default_rng(0)
    state, points = scheduler.init(rng, members)
    fitness, seconds = np.zeros(members), []
    for generation in range(1, generations + 1):
        fitness = fitness - np.square(points - 0.3).sum(axis=1) + rng.normal(0, 0.1, members)
        began = time.process_time()
        state, decision = scheduler.update(rng, state, points, fitness, generation)
        seconds.append(time.process_time() - began)
        points, fitness = decision.points, fitness[decision.parent]
    return max(seconds)


if __name__ == "__main__":
    print("| Members | CPU time |\n|--:|--:|")
    for members in (16, 256, 4096, 65536):
        print(f"| {members:,} | {slowest_decision(members):.2f} s |")
