"""Configs for the toy trainers, and training them in this process."""

import copy
import functools
import shutil
from pathlib import Path

from evosweep.config.compose import compose
from evosweep.record.files import read_tree
from evosweep.run.training import train_run

STRIDE = "space.stride={low:1e-3,high:0.1,scale:log}"
SEARCH = [
    *(STRIDE, "space.hops={low:1,high:4}"),
    *("space.gait={choices:[crawl,walk,run]}", "space.brakes={choices:[false,true]}"),
]
BUDGET = [
    *("population=6", "generations=6", "steps_per_generation=1", "warmup_generations=0"),
    *("fitness_episodes=2", "eval.episodes=3", "eval.every=2", "trackers=[]"),
    "scheduler=noise_aware",
]


def copy_toys():
    shutil.copy(Path(__file__).with_name("toys.py"), ".")


def overrides(toy, *more):
    return ["learner=custom", f"learner.factory=toys.{toy}", *BUDGET, *SEARCH, *more]


@functools.cache
def _composed():
    return compose(overrides("Climber", "trainer.workers=2", "trainer.check=false", "run_dir=run"))


def config(toy="Climber", **changes):
    """Composing takes longer than training. A dictionary is merged into its section."""
    composed = copy.deepcopy(_composed())
    composed["learner"]["factory"] = f"toys.{toy}" if isinstance(toy, str) else toy
    for key, value in changes.items():
        if key == "scheduler" and "name" in value:  # which has other keys
            composed[key] = compose([f"scheduler={value['name']}"])[key]
        composed[key] = composed[key] | value if isinstance(value, dict) else value
    return composed


def train(toy="Climber", stop=lambda: 0, callback=None, **changes):
    return train_run(config(toy, **changes), stop, callback)


def results(folder):
    """The files that the same config always gives."""
    left_out = ("timings", "manifest", "config", "checkpoints", ".")
    return {k: x for k, x in read_tree(Path(folder)).items() if not k.startswith(left_out)}
