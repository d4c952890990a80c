"""The statistics against values worked out by hand, by enumeration and by SciPy."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from evosweep.analysis import statistics

X = np.array([412.0, 488.5, 97.25, 455.0, 500.0, 500.0, 371.0, 430.5, 466.0, 290.0, 481.0])
Y = np.array([305.0, 500.0, 220.5, 412.0, 388.0, 150.0, 441.0, 360.25])

samples = st.lists(st.integers(-5, 5), min_size=2, max_size=5).map(lambda x: np.array(x, float))


def share_won(x, y):
    return np.mean([1.0 if a > b else 0.5 if a == b else 0.0 for a in x for b in y])


def scipy_interval(data, statistic):
    found = stats.bootstrap(data, statistic, n_resamples=40_000, method="percentile", rng=7)
    return tuple(found.confidence_interval)


def test_estimates_by_hand():
    scores = [np.array([1.0, 2, 3, 4, 5, 6, 7, 100])]
    assert statistics.mean(scores).value == 16
    assert statistics.interquartile_mean(scores).value == 4.5
    # 3 beats 1 and ties with 3; 5 beats 1, 3 and 4: four and a half of six.
    ours, theirs = [np.array([3.0, 5])], [np.array([1.0, 3, 4])]
    assert statistics.probability_of_beating(ours, theirs).value == pytest.approx(0.75)


def test_interval_is_that_of_all_possible_resamples():
    scores = np.array([10.0, 20, 50, 130])
    means = [np.mean(drawn) for drawn in itertools.product(scores, repeat=4)]
    # Within the Monte Carlo error, which is about 0.0016 in probability.
    least, most = np.quantile(means, [[0.02, 0.97], [0.03, 0.98]], method="inverted_cdf")
    interval = statistics.mean([scores])[1:]
    assert (least <= interval).all() and (interval <= most).all()


@pytest.mark.parametrize(
    ("ours", "reference"),
    [
        (statistics.mean, np.mean),
        (statistics.interquartile_mean, lambda x, axis=-1: stats.trim_mean(x, 0.25, axis=axis)),
    ],
)
def test_estimates_match_scipy(ours, reference):
    value, *interval = ours([X])
    assert value == pytest.approx(reference(X))
    assert interval == pytest.approx(scipy_interval([X], reference), abs=4)


def test_probability_matches_mann_whitney():
    def reference(x, y, axis=-1):
        return stats.mannwhitneyu(x, y, axis=axis, method="asymptotic").statistic / (11 * 8)

    value, *interval = statistics.probability_of_beating([X], [Y])
    assert value == pytest.approx(reference(X, Y))
    assert interval == pytest.approx(scipy_interval([X, Y], reference), abs=0.015)


def test_environments_weigh_the_same_and_are_resampled_apart():
    def reference(x, y, axis=-1):
        return (x.mean(axis=axis) + y.mean(axis=axis)) / 2

    value, *interval = statistics.mean([X, Y + 10_000])
    assert value == pytest.approx(reference(X, Y + 10_000))
    assert interval == pytest.approx(scipy_interval([X, Y + 10_000], reference), abs=3)


def test_probability_never_compares_across_environments():
    ours, theirs = [X, X[:3] + 1e6], [Y, Y[:4] + 1e6]
    expected = (share_won(X, Y) + share_won(X[:3], Y[:4])) / 2
    assert statistics.probability_of_beating(ours, theirs).value == pytest.approx(expected)


def test_p_value_of_arms_that_do_not_overlap():
    high, low = np.array([4.0, 5, 6]), np.array([1.0, 2, 3])
    assert statistics.p_value([high], [low]) == pytest.approx(2 / 20)
    assert statistics.p_value([high, high], [low, low]) == pytest.approx(2 / 20**2)
    assert statistics.p_value([high, low], [low, high]) == 1


@pytest.mark.parametrize(("seeds", "tolerance"), [(6, 1e-12), (12, 0.012)])
def test_p_value_matches_the_exact_mann_whitney_test(seeds, tolerance):
    x, y = np.random.default_rng(1).normal([[0.7], [0]], size=(2, seeds))
    expected = stats.mannwhitneyu(x, y, method="exact").pvalue
    assert statistics.p_value([x], [y]) == pytest.approx(expected, abs=tolerance)


@given(samples, samples)
def test_p_value_with_ties_matches_enumeration(x, y):
    pool = np.concatenate([x, y])
    shuffles = [list(chosen) for chosen in itertools.combinations(range(len(pool)), len(x))]
    leads = np.array([abs(share_won(pool[i], np.delete(pool, i)) - 0.5) for i in shuffles])
    assert statistics.p_value([x], [y]) == pytest.approx(np.mean(leads >= leads[0] - 1e-9))


@given(samples, samples)
def test_probabilities_of_a_pair_sum_to_one(x, y):
    forth = statistics.probability_of_beating([x], [y]).value
    assert forth == pytest.approx(share_won(x, y))
    assert forth + statistics.probability_of_beating([y], [x]).value == pytest.approx(1)


@given(samples)
def test_estimates_lie_within_the_scores_whatever_their_order(scores):
    for estimator in (statistics.mean, statistics.interquartile_mean):
        value, low, high = estimate = estimator([scores])
        assert scores.min() <= low <= value <= high <= scores.max()
        assert estimator([scores[::-1]]) == estimate


def test_one_seed_has_no_interval_and_none_has_no_value():
    value, low, high = statistics.mean([np.array([3.0])])
    assert value == 3 and math.isnan(low) and math.isnan(high)
    assert math.isnan(statistics.mean([np.array([])]).value)


def test_band_matches_scipy_at_each_point():
    curves = np.stack([X, X[::-1] / 2], axis=1)
    for point, (mean, *interval) in enumerate(zip(*statistics.mean_band(curves), strict=True)):
        assert mean == pytest.approx(curves[:, point].mean())
        assert interval == pytest.approx(scipy_interval([curves[:, point]], np.mean), abs=4)


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "coverage"), [(3, 0.75), (5, 0.84), (10, 0.90)])
def test_intervals_cover_as_often_as_the_manual_says(seeds, coverage):
    trials = np.random.default_rng(0).normal(size=(3000, seeds))
    covered = [low <= 0 <= high for _, low, high in (statistics.mean([x]) for x in trials)]
    assert np.mean(covered) == pytest.approx(coverage, abs=0.02)
