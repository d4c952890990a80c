"""One step of each rule with chosen random numbers, worked out by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from schedulers.building import LINE, build

from evosweep.core.space import Choices, Interval, decode


class Drawn:
    """In place of a generator: each uniform draw is the next of these shares of its range."""

    def __init__(self, *shares):
        self._shares = iter(shares)

    def uniform(self, low=0, high=1, size=None):
        return low + (high - low) * np.broadcast_to(next(self._shares), size)

    def choice(self, options, size):
        return np.full(size, options[-1])

    def permutation(self, size):
        return np.arange(size)


def step(name, space, points, fitness, rng, state=None, generation=1, **settings):
    scheduler = build(name, space, len(fitness), **settings)
    return scheduler.update(rng, state, np.array(points), np.array(fitness, float), generation)


def test_pbt():
    space = {
        "batch": Choices(choices=(1, 2, 4, 8)),
        "clip": Interval(low=0, high=0.4),
        "discount": Interval(low=0.9, high=0.999, scale="one_minus_log"),
        "lr": Interval(low=1e-5, high=1e-1, scale="log"),
        "tau": Interval(low=0, high=2),
    }
    # The parent has 4, 0.2, 0.99, 1e-3 and 1. Its factors are 1 + 0.2·(2·0.75 - 1) = 1.1, and only
    # tau's draw is below the resampling probability of 0.25.
    rng = Drawn(0.75, [0.3, 0.3, 0.3, 0.3, 0.2], 0.9)
    _, decision = step("pbt", space, [[0.1] * 5, [0.5] * 5, [0.9] * 5], [2, 3, 1], rng)
    assert decision.parent.tolist() == [0, 1, 1]
    child = {name: values[2] for name, values in decode(space, decision.points).items()}
    expected = {"batch": 8, "clip": 0.22, "discount": 0.989, "lr": 1.1e-3, "tau": 1.8}
    assert child == pytest.approx(expected)


def test_mf_pbt():
    # The last quarter takes the first's value times 1.25, and the middle half stays.
    points = [[0.1], [0.2], [0.4], [0.7]]
    _, decision = step("mf_pbt", LINE, points, [3, 1, 4, 2], Drawn(), periods=[1])
    assert decision.parent.tolist() == [0, 2, 2, 3]
    assert_allclose(decision.points, [[0.1], [0.5], [0.4], [0.7]])


def test_cso():
    # Member 0 loses to 1: v = 0.5·0.1 + 0.25·(0.6 - 0.2) = 0.15.
    # Member 3 loses to 2: v = 0.5·(-0.2) + 0.25·(0.1 - 0.9) = -0.3.
    state = {"velocity": np.array([[0.1], [0.3], [0.4], [-0.2]])}
    rng = Drawn([[[0.5]], [[0.25]]])
    state, decision = step("cso", LINE, [[0.2], [0.6], [0.1], [0.9]], [1, 2, 4, 3], rng, state)
    assert decision.parent.tolist() == [1, 1, 2, 2]
    assert_allclose(state["velocity"], [[0.15], [0.3], [0.4], [-0.3]])
    assert_allclose(decision.points, [[0.35], [0.6], [0.1], [0.6]])


def test_fixed():
    _, decision = step("fixed", LINE, [[], []], [1, 2], Drawn())
    assert decision.parent.tolist() == [0, 1] and decision.points.shape == (2, 0)


@pytest.mark.parametrize(("scored", "following"), [(1, 0.1), (2, 0.2), (3, 0.2), (9, 0.2)])
def test_replay(scored, following):
    scheduler = build("replay", {}, 2, schedule={"lr": [0.3, 0.1, 0.2]})
    state, points = scheduler.init(Drawn(), 2)
    assert decode(scheduler.space, points)["lr"].tolist() == [0.3, 0.3]
    _, decision = scheduler.update(Drawn(), state, points, np.array([1.0, 2]), scored)
    assert decision.parent.tolist() == [0, 1]
    assert decode(scheduler.space, decision.points)["lr"].tolist() == [following] * 2
