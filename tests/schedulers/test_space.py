"""The search space and the order of fitness."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from schedulers.building import MIXED

from evosweep.core.ranking import best, best_first
from evosweep.core.space import Choices, Interval, decode, dimension, perturb

units = st.floats(0, 1)
intervals = st.builds(
    lambda low, width, scale: Interval(low=low, high=low + width * (1 - low), scale=scale),
    st.floats(1e-9, 0.99),
    st.floats(1e-3, 0.999),
    st.sampled_from(["linear", "log", "one_minus_log"]),
)


def test_the_middle_of_each_scale():
    values = decode(MIXED, np.full((1, 4), 0.5))
    expected = {"batch": 4, "clip": 0.25, "discount": 0.99, "lr": 1e-3}
    assert {name: value.item() for name, value in values.items()} == pytest.approx(expected)


@given(intervals, units, units)
def test_an_interval_keeps_order_and_bounds_and_is_undone_by_encode(interval, a, b):
    lower, upper = interval.decode(sorted([a, b]))
    assert interval.low <= lower <= upper <= interval.high
    assert interval.decode([0, 1]).tolist() == [interval.low, interval.high]
    assert interval.encode(interval.decode(a)) == pytest.approx(a, abs=1e-9)


@given(intervals, units, st.floats(0, 1e6))
def test_no_factor_leaves_the_interval(interval, unit, factor):
    assert 0 <= interval.perturb(unit, factor) <= 1


def test_each_value_is_perturbed_by_its_own_factor_and_a_discount_by_its_horizon():
    values = decode(MIXED, perturb(MIXED, np.full((1, 4), 0.5), np.array([[0.9, 1.2, 2, 0.5]])))
    expected = {"batch": 2, "clip": 0.3, "discount": 0.98, "lr": 5e-4}
    assert {name: value.item() for name, value in values.items()} == pytest.approx(expected)


@given(st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=40, unique=True))
def test_choices_are_exact_and_equally_likely(values):
    choices = Choices(choices=values)
    assert choices.decode(choices.encode(values)).tolist() == values
    grid = (np.arange(3 * len(values)) + 0.5) / (3 * len(values))
    assert choices.decode([0, *grid, 1]).tolist() == [values[0], *np.repeat(values, 3), values[-1]]


@pytest.mark.parametrize(
    ("values", "factor", "expected"),
    [([3, 1, 2], 1.1, [1, 2, 1]), ([3, 1, 2], 0.9, [1, 3, 1]), ([3, 1], 1, [3, 1]), ([3], 2, [3])],
)
def test_a_choice_moves_to_a_neighbour_in_the_list(values, factor, expected):
    choices = Choices(choices=values)
    assert choices.decode(choices.perturb(choices.encode(values), factor)).tolist() == expected


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"low": 1, "high": 1}, "less than high"),
        ({"low": 0, "high": 1, "scale": "log"}, "cannot reach zero"),
        ({"low": 0.9, "high": 1, "scale": "one_minus_log"}, "cannot reach 1"),
        ({"low": 0, "high": math.inf}, "finite"),
        ({"choices": []}, "at least 1"),
        ({"choices": [1], "low": 0}, "Extra inputs"),
    ],
)
def test_a_dimension_that_makes_no_sense_is_refused(fields, message):
    with pytest.raises(ValidationError, match=message):
        dimension(fields)


@given(st.lists(st.sampled_from([-1.0, 0, 2, math.nan, math.inf, -math.inf]), min_size=1))
def test_the_diverged_rank_last_and_ties_keep_their_order(fitness):
    def rank(member):
        return -fitness[member] if math.isfinite(fitness[member]) else math.inf

    expected = sorted(range(len(fitness)), key=rank)
    assert best_first(np.array(fitness)).tolist() == expected
    assert best(np.array(fitness)) == expected[0]
