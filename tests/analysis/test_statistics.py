"""The statistics against values worked out by hand, by enumeration and by SciPy."""

import functools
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


def skewness_term(seeds, skewness=1):
    return skewness * (2 * stats.t.ppf(0.975, seeds - 1) ** 2 + 1) / (6 * seeds**0.5)


def test_estimates_by_hand():
    scores = [np.array([1.0, 2, 3, 4, 5, 6, 7, 100])]
    assert statistics.mean(scores).value == 16
    assert statistics.interquartile_mean(scores).value == 4.5
    # 3 beats 1 and ties with 3; 5 beats 1, 3 and 4: four and a half of six.
    ours, theirs = [np.array([3.0, 5])], [np.array([1.0, 3, 4])]
    assert statistics.probability_of_beating(ours, theirs).value == pytest.approx(0.75)


def test_an_interval_is_student_s_widened_most_toward_a_long_tail():
    value, low, high = statistics.mean([X])
    student = stats.ttest_1samp(X, 0).confidence_interval()
    assert value == pytest.approx(X.mean()) and stats.skew(X) < -1
    assert student.low - low == pytest.approx(stats.sem(X) * skewness_term(11, -stats.skew(X)))
    assert high - student.high == pytest.approx(stats.sem(X) * skewness_term(11))


@pytest.mark.parametrize(
    ("ours", "proportion"), [(statistics.mean, 0), (statistics.interquartile_mean, 0.25)]
)
def test_with_many_seeds_an_interval_is_the_bootstrap_s(ours, proportion):
    def reference(x, axis=-1):
        return stats.trim_mean(x, proportion, axis=axis)

    scores = np.random.default_rng(0).normal(size=1000)
    value, low, high = ours([scores])
    drawn = stats.bootstrap([scores], reference, n_resamples=2000, method="percentile", rng=7)
    assert value == pytest.approx(reference(scores))
    assert high - low == pytest.approx(np.ptp(drawn.confidence_interval), rel=0.08)


def test_probability_matches_mann_whitney():
    expected = stats.mannwhitneyu(X, Y).statistic / (11 * 8)
    assert statistics.probability_of_beating([X], [Y]).value == pytest.approx(expected)


def test_arms_that_do_not_overlap_leave_doubt():
    # Three of three, with 1.92 added to each side: 0.719 ± 1.96·√(0.719·0.281 / 6.84).
    found = statistics.probability_of_beating([np.array([4.0, 5, 6])], [np.array([1.0, 2, 3])])
    assert found == pytest.approx((1, 0.3825, 1), abs=1e-4)


def test_environments_weigh_the_same_and_vary_apart():
    value, low, high = statistics.mean([X, Y + 10_000])
    assert value == pytest.approx((X.mean() + Y.mean() + 10_000) / 2)
    welch = np.ptp(stats.ttest_ind(X, -Y, equal_var=False).confidence_interval()) / 2
    assert welch < high - low < 1.3 * welch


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
def test_estimates_lie_within_their_intervals_whatever_their_order(scores):
    for estimator in (statistics.mean, statistics.interquartile_mean):
        value, low, high = estimate = estimator([scores])
        assert low <= value <= high and scores.min() <= value <= scores.max()
        assert estimator([scores[::-1]]) == estimate


def test_one_seed_has_no_interval_and_none_has_no_value():
    value, low, high = statistics.mean([np.array([3.0])])
    assert value == 3 and math.isnan(low) and math.isnan(high)
    assert math.isnan(statistics.mean([np.array([])]).value)


def test_a_band_is_the_interval_at_each_point():
    curves = np.stack([X, X[::-1] / 2, np.full(len(X), 0.1)], axis=1)
    for point, found in enumerate(zip(*statistics.mean_band(curves), strict=True)):
        assert found == pytest.approx(statistics.mean([curves[:, point]]))


@pytest.mark.parametrize(("probability", "environments"), [(0.65, 1), (0.75, 1), (0.65, 4)])
def test_the_seeds_needed_find_the_difference_four_times_in_five(probability, environments):
    seeds = statistics.seeds_needed(probability, environments)
    x, y = np.random.default_rng(0).normal(size=(2, 1000, environments, seeds))
    won = stats.mannwhitneyu(x + 2**0.5 * stats.norm.ppf(probability), y, axis=-1).statistic
    error = (seeds**2 * (2 * seeds + 1) / 12 / environments) ** 0.5
    assert np.mean(won.mean(axis=1) - seeds**2 / 2 > 1.96 * error) == pytest.approx(0.8, abs=0.05)
    assert statistics.seeds_needed(0.5) == math.inf


SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: -rng.exponential(size=size),
    "two equal peaks": lambda rng, size: rng.normal(size=size) + 6 * (rng.random(size) < 0.5),
    "one in five fails": lambda rng, size: rng.normal(size=size) + 20 * (rng.random(size) < 0.8),
}


def share_covered(truth, estimates):
    _, low, high = np.array(estimates).T
    return np.mean((low <= truth) & (truth <= high))


@pytest.mark.parametrize("seeds", [3, 5, 10, 20])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_interval_of_a_mean_covers_unless_the_seeds_miss_a_peak(shape, seeds):
    draw = functools.partial(SHAPES[shape], np.random.default_rng(0))
    covered = share_covered(
        draw(10**6).mean(), np.array(statistics.mean_band(draw((seeds, 40_000)))).T
    )
    print(f"\n{shape}, {seeds} seeds: {covered:.1%}")
    rare = {"two equal peaks": 0.5, "one in five fails": 0.2}.get(shape)
    in_one_peak = rare**seeds + (1 - rare) ** seeds if rare else 0
    assert covered >= min(0.93, 0.97 - in_one_peak)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [3, 5, 10, 20])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_other_intervals_cover_every_shape(shape, seeds):
    draw = functools.partial(SHAPES[shape], np.random.default_rng(0))
    scores, trials = draw(10**6), draw((3000, 2, seeds))
    middles = [statistics.interquartile_mean([x]) for x, _ in trials]
    lead = scores.std()
    duels = [statistics.probability_of_beating([x + lead], [y]) for x, y in trials]
    covered = (
        share_covered(stats.trim_mean(scores, 0.25), middles),
        share_covered(np.mean(draw(10**6) + lead > scores), duels),
    )
    print(f"\n{shape}, {seeds} seeds: {covered[0]:.1%}, {covered[1]:.1%}")
    missing_a_peak = shape == "two equal peaks" and seeds == 3  # in a quarter of the trials
    assert covered[0] >= (0.75 if missing_a_peak else 0.93) and covered[1] >= 0.93
