"""Schedulers with the settings that ship, without composing a whole config."""

import importlib

import numpy as np
import yaml

from evosweep.config.keys import CONFIG_DIR
from evosweep.core.space import Choices, Interval

LINE = {"x": Interval(low=0, high=1)}
SQUARE = LINE | {"y": Interval(low=0, high=1)}
MIXED = {
    "batch": Choices(choices=(1, 2, 4, 8)),
    "clip": Interval(low=0.1, high=0.4),
    "discount": Interval(low=0.9, high=0.999, scale="one_minus_log"),
    "lr": Interval(low=1e-5, high=1e-1, scale="log"),
}


def build(name, space, population, **settings):
    shipped = yaml.safe_load((CONFIG_DIR / "scheduler" / f"{name}.yaml").read_text())
    module = importlib.import_module(f"evosweep.schedulers.{name}")
    config = module.Config(**shipped.get("scheduler", shipped) | settings)
    return module.build(config, space, population)


def decide(name, space, points, fitness, generation=1, seed=0, **settings):
    """The first decision of a new scheduler."""
    scheduler, rng = build(name, space, len(fitness), **settings), np.random.default_rng(seed)
    state, _ = scheduler.init(rng, len(fitness))
    points = np.array(points, float).reshape(len(fitness), len(space))
    return scheduler.update(rng, state, points, np.array(fitness, float), generation)[1]


def replaced(decision):
    return np.flatnonzero(decision.parent != np.arange(len(decision.parent)))
