"""What holds for every scheduler, whatever the fitness."""

import copy
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_equal
from schedulers.building import MIXED, SQUARE, build, decide, replaced

from evosweep.config.keys import presets_in
from evosweep.core.ranking import comparable
from evosweep.core.scheduler import first_points, spread_out
from evosweep.engine.population import Progress

SETTINGS = {
    name: {} for name in presets_in("scheduler") if name not in ("auto", "branching", "custom")
} | {
    "pb2": {"window": 12},
    "mf_pbt": {"periods": [1, 2]},
    "noise_aware": {"gain": 0, "graft_probability": 0},
    "replay": {"schedule": {"lr": [0.1, 0.3, 0.2], "clip": [0.2]}},
}
GENERATIONS = 4

scores = st.one_of(st.sampled_from([np.nan, np.inf, -np.inf, 0.0]), st.floats(width=32))


@st.composite
def histories(draw, sizes):
    """Fitness by generation and member. One member is finite, as the engine sees to."""
    size = draw(sizes)
    history = draw(arrays(float, (GENERATIONS, size), elements=scores))
    for fitness in history:
        fitness[draw(st.integers(0, size - 1))] = draw(st.floats(-1e3, 1e3))
    return history


def through_json(progress):
    return Progress.from_json(json.loads(json.dumps(progress.to_json())))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", SETTINGS)
@settings(max_examples=20)
@given(data=st.data())
def test_every_decision_is_sound_and_can_be_resumed(name, data):
    history = data.draw(histories(st.just(8) if name == "mf_pbt" else st.integers(1, 9)))
    space, warm_up = data.draw(st.sampled_from([MIXED, {}])), data.draw(st.integers(0, 2))
    members = np.arange(history.shape[1])
    scheduler = build(name, space, len(members), **SETTINGS[name])
    state, points = first_points(scheduler, np.random.default_rng(0), len(members))
    shapes = {key: (array.shape, array.dtype) for key, array in state.items()}
    stored = state, points

    for generation, fitness in enumerate(history, start=1):
        step = "warm_up" if generation <= warm_up else "update"
        scored = np.column_stack([fitness] * 2) if scheduler.per_episode else fitness
        given_ = state, points, scored, generation
        before = copy.deepcopy(given_)
        state, decision = getattr(scheduler, step)(np.random.default_rng(generation), *given_)
        assert_equal(given_, before)

        parent, hp_parent, moved, _ = decision
        assert np.isfinite(fitness[parent[parent != members]]).all()
        assert np.isfinite(fitness[hp_parent[hp_parent != members]]).all()
        assert (parent == members).all() or step == "update"
        assert (comparable(fitness)[parent] >= comparable(fitness)).all()
        assert moved.shape == points.shape and ((moved >= 0) & (moved <= 1)).all()
        assert (hp_parent == members)[parent == members].all()
        if name != "replay":
            assert_equal(moved[parent == members], points[parent == members])
        assert {key: (array.shape, array.dtype) for key, array in state.items()} == shapes

        fresh = getattr(build(name, space, len(members), **SETTINGS[name]), step)
        resumed = fresh(np.random.default_rng(generation), *stored, scored, generation)
        assert_equal(resumed, (state, decision))
        saved = through_json(
            Progress(generation, 0, members, points, fitness, members, decision, state)
        )
        stored, points = (saved.scheduler_state, saved.decision.points), moved


@pytest.mark.parametrize("name", ["pbt", "pb2", "mf_pbt", "cso"])
def test_each_hyperparameter_has_its_own_random_number(name):
    """All members start on the diagonal, where a shared number would keep them."""
    diagonal = np.repeat(np.linspace(0.4, 0.6, 64), 2)
    decision = decide(name, SQUARE, diagonal, np.arange(64))
    x, y = decision.points[replaced(decision)].T
    assert (x < y).any() and (x > y).any()


def test_with_one_seed_all_searches_start_from_the_same_uniform_points():
    names = ["random", "pbt", "pb2", "mf_pbt", "cso", "noise_aware"]
    starts = [build(name, MIXED, 8).init(np.random.default_rng(3), 8)[1] for name in names]
    assert_equal(starts, [np.random.default_rng(3).uniform(size=(8, 4))] * len(names))


@given(members=st.integers(2, 40), seed=st.integers(0, 99))
def test_a_spread_draw_has_the_defaults_and_one_value_in_each_part_of_a_range(members, seed):
    scheduler = spread_out(build("random", SQUARE, members), {"x": 0.3, "y": 7.0}, grows=False)
    _, points = scheduler.init(np.random.default_rng(seed), members)
    assert points[0].tolist() == [0.3, 1]
    parts = np.floor(points[1:] * (members - 1))
    assert_equal(np.sort(parts, axis=0).T, [np.arange(members - 1)] * 2)
    assert members < 12 or (parts[:, 0] != parts[:, 1]).any()
