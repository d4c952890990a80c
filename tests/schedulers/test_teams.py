"""Who founds a team, and how teams go on."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from schedulers.building import LINE, build
from schedulers.test_properties import histories

POINTS = np.linspace(0.3, 1, 8)[:, None]


def decisions(*history, size=2, **settings):
    members = len(history[0])
    settings = {"team_size": size, "solo_generations": 2, "graft_probability": 0} | settings
    scheduler, rng = build("noise_aware", LINE, members, **settings), np.random.default_rng(0)
    state, points = scheduler.init(rng, members)[0], np.resize(POINTS, (members, 1))
    for generation, fitness in enumerate(history, start=1):
        scores = np.array(fitness, float)[:, None]
        state, decision = scheduler.update(rng, state, points, scores, generation)
        points = decision.points
        yield decision


def test_founders_are_the_protected_then_those_who_learned_then_the_first_of_the_others():
    # The changes have a deviation of 3.6, so only members 4 and 6 have gained two noises.
    waiting, founded = decisions(np.zeros(8), [-1, np.nan, 0, 3, 7.5, 1, 8, 2])
    assert waiting.parent.tolist() == list(range(8))
    assert founded.parent.tolist() == founded.hp_parent.tolist() == [0, 0, 6, 6, 4, 4, 2, 2]
    np.testing.assert_array_equal(founded.points, POINTS[founded.parent])


def test_a_team_goes_on_from_its_fittest_turn_even_if_a_later_one_diverged():
    first = np.full(8, 5)  # above all that follows, so that no team has learned enough to lead
    *_, founded, decision = decisions(first, first, [1, 2, 2, 1, 1, np.nan, 1, 2])
    assert decision.parent.tolist() == [1, 1, 2, 2, 4, 4, 7, 7]
    np.testing.assert_array_equal(decision.points, founded.points)


def test_a_team_that_is_behind_goes_on_from_the_leaders_fittest_with_values_of_its_own():
    *_, decision = decisions(np.zeros(8), np.zeros(8), [0, 1, 0, 1, 10, 9, 9, 9], step=0.01)
    assert decision.parent.tolist() == [1, 1, 4, 4, 4, 4, 6, 6]
    assert 0 < abs(decision.points[2, 0] - decision.points[4, 0]) < 0.05


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(history=histories(st.sampled_from([4, 8, 12])), size=st.sampled_from([2, 4]))
def test_a_team_has_one_finite_parent_and_one_point(history, size):
    for fitness, decision in zip(
        history, decisions(*history, size=size, solo_generations=1), strict=True
    ):
        assert np.isfinite(fitness[decision.parent]).all()
        for column in decision:
            assert not np.ptp(column.reshape(-1, size), axis=1).any()
