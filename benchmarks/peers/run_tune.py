"""Prints when each result of Ray Tune's PBT arrived, for members that are `idle.Idle`.

Usage, in Tune's own environment and beside idle.py: python run_tune.py MEMBERS GENERATIONS MODE
"""

import json
import os
import random
import sys
import time
from pathlib import Path
from typing import Any

# Without this file Ray asks the clouds' metadata servers, even with usage statistics off.
Path("ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
os.environ.update(HOME=str(Path.cwd()), PYTHONPATH=str(Path.cwd()), RAY_USAGE_STATS_ENABLED="0")
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this keeps Ray to loopback
sys.path.insert(0, str(Path.cwd()))

import ray  # noqa: E402
from idle import Idle  # noqa: E402
from ray import tune  # noqa: E402


class Member(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self.idle = Idle(0, config)

    def step(self) -> dict[str, float]:
        metrics = self.idle.train(random.getrandbits(31), self.config, 1)
        return metrics | {"fitness": self.idle.score(0, 1)[0]}

    def save_checkpoint(self, folder: str) -> None:
        self.idle.save(Path(folder))

    def load_checkpoint(self, folder: str) -> None:
        self.idle.load(Path(folder))

    def reset_config(self, config: dict[str, Any]) -> bool:
        return True


class Clock(tune.Callback):
    def __init__(self) -> None:
        self.arrivals: list[tuple[str, float]] = []

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, *_: Any, **__: Any) -> None:
        self.arrivals.append((trial.trial_id, time.time()))


def main(members: int, generations: int, mode: str) -> None:
    """`mode` is `synch` or `asynch`, with `-resident` if every member is to keep an actor."""
    ray.init(include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=10**8)
    cores = ray.cluster_resources()["CPU"] / members if mode.endswith("-resident") else 1
    scheduler = tune.schedulers.PopulationBasedTraining(
        time_attr="training_iteration",
        perturbation_interval=1,
        hyperparam_mutations={"lr": tune.loguniform(1e-4, 0.5)},
        quantile_fraction=0.2,
        synch=mode.startswith("synch"),
    )
    clock = Clock()
    search = tune.TuneConfig(
        metric="fitness", mode="max", scheduler=scheduler, num_samples=members, reuse_actors=True
    )
    # By the count of results, because a clone takes its parent's number of iterations.
    run = tune.RunConfig(
        stop=lambda trial, result: len(clock.arrivals) >= members * generations,
        callbacks=[clock],
        verbose=0,
    )
    member = tune.with_resources(Member, {"cpu": cores})
    results = tune.Tuner(member, tune_config=search, run_config=run).fit()
    ray.shutdown()
    assert not results.errors, results.errors
    print(json.dumps(clock.arrivals[: members * generations]))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
