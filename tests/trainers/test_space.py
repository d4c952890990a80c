"""Whole numbers and texts in the search space."""

import numpy as np
import pytest
from trainers.climbing import config

from evosweep.core.scheduler import first_points
from evosweep.core.space import Labels, WholeInterval, decode
from evosweep.run.prepare import resolve_here

MIDDLES = (np.arange(600) + 0.5) / 600


def test_each_whole_number_and_each_text_is_drawn_equally_often():
    numbers, counts = np.unique(WholeInterval(low=-1, high=2).decode(MIDDLES), return_counts=True)
    assert (numbers.tolist(), counts.tolist()) == ([-1, 0, 1, 2], [150] * 4)
    texts = Labels(choices=("sgd", "adam"))
    assert texts.decode(MIDDLES).tolist() == ["sgd"] * 300 + ["adam"] * 300
    assert texts.encode(["adam", "sgd"]).tolist() == [0.75, 0.25]


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_a_whole_number_is_multiplied_and_moves_by_at_least_one(scale):
    sizes = WholeInterval(low=1, high=200, scale=scale)
    moved = sizes.perturb(sizes.encode([100, 100, 2, 2, 1, 190]), [1.2, 0.8, 1.01, 0.99, 0.8, 1.2])
    assert sizes.decode(moved).tolist() == [120, 80, 3, 1, 1, 200]


def test_a_replayed_schedule_keeps_its_types():
    schedule = {"gait": ["run", "crawl"], "hops": [3, 2], "brakes": [True, False]}
    replay = {"scheduler": {"name": "replay", "run": None, "schedule": schedule}, "space": {}}
    scheduler = resolve_here(config() | replay).scheduler
    state, first = first_points(scheduler, np.random.default_rng(0), 1)
    _, decision = scheduler.update(np.random.default_rng(0), state, first, np.zeros(1), 1)
    values = decode(scheduler.space, np.concatenate([first, decision.points]))
    assert repr({name: values[name].tolist() for name in schedule}) == repr(schedule)
