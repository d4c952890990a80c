"""Scouts find a rare reward where acting costs, and a lucky one does not replace a good policy."""

import jax.numpy as jnp
import numpy as np
import pytest

import evosweep
from evosweep.learners.es import UNKNOWN, judge_scouts

IDLE = [-0.4, -0.3, -0.2, -0.1, 0]  # their quartiles lie 0.2 apart


@pytest.mark.parametrize(
    ("near", "scout", "usual", "follows", "after"),
    [
        (IDLE, 1.9, UNKNOWN, True, -0.2),
        (IDLE, 1.7, UNKNOWN, False, -0.2),
        (IDLE, np.nan, -0.2, False, -0.2),
        ([0] * 5, 1, 0.8, False, 0.6),  # one hard episode
        ([0] * 5, 1, 0.2, True, 0.15),  # and many of them
        ([np.nan] * 5, 1, 0.5, False, 0.5),
    ],
)
def test_only_a_candidate_that_is_far_ahead_is_followed(near, scout, usual, follows, after):
    _, is_far_ahead, now = judge_scouts(jnp.array([*near, scout], "f4"), 5, jnp.float32(usual))
    assert (bool(is_far_ahead), float(now)) == (follows, pytest.approx(after))


@pytest.mark.slow
@pytest.mark.parametrize(("scouts", "reached"), [(True, range(10, 11)), (False, range(10))])
def test_the_defaults_drive_the_car_up_the_mountain(scouts, reached):
    task = "learner=es", "env=gymnax", "env.name=MountainCarContinuous-v0", "trackers=[]"
    overrides = *task, "devices=1", *([] if scouts else ["learner.scout_fraction=0"])
    runs = [evosweep.train([*overrides, f"seed={seed}"]) for seed in range(10)]
    returns = [run.summary["champion"]["return_mean"] for run in runs]
    print(f"\n{scouts=}: {np.round(returns, 1)}")
    assert sum(value >= 90 for value in returns) in reached
