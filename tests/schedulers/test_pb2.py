"""PB2 against the textbook's formulas for a Gaussian process."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from schedulers.building import LINE, SQUARE, build, replaced
from scipy import stats

from evosweep.core.space import Choices, decode
from evosweep.schedulers import pb2

KERNEL = pb2.Kernel(variance=1.5, length=0.3, forgetting=0.3, noise=0.05)


def covariance(kernel, rows, others):
    v, length, epsilon, _ = kernel

    def k(t, z, u, w):
        return v * np.exp(-sum((z - w) ** 2) / length) * (1 - epsilon) ** (abs(t - u) / 2)

    return np.array([[k(a[0], a[1:], b[0], b[1:]) for b in others] for a in rows])


def textbook(kernel, inputs, targets, rows):
    inverse = np.linalg.inv(covariance(kernel, inputs, inputs) + kernel.noise * np.eye(len(inputs)))
    cross = covariance(kernel, rows, inputs)
    return cross @ inverse @ targets, np.sqrt(kernel.variance - np.diag(cross @ inverse @ cross.T))


def sample(size):
    rng = np.random.default_rng(0)
    inputs = rng.uniform(size=(size, 3))
    noisy = covariance(KERNEL, inputs, inputs) + KERNEL.noise * np.eye(size)
    return inputs, np.linalg.cholesky(noisy) @ rng.normal(size=size)


def after(space, gain, generations=4, size=8, **settings):
    """Warm-up at fresh points each generation, in which fitness grows by `gain`, and a decision."""
    scheduler, rng = build("pb2", space, size, **settings), np.random.default_rng(0)
    state, fitness = scheduler.init(rng, size)[0], np.zeros(size)
    for generation in range(1, generations + 1):
        points = rng.uniform(size=(size, len(space)))
        fitness = fitness + gain(**decode(space, points))
        step = scheduler.update if generation == generations else scheduler.warm_up
        state, decision = step(rng, state, points, fitness, generation)
    return state, decision


def test_the_posterior_is_the_textbook_s():
    inputs, targets = sample(20)
    predict = pb2.posterior(KERNEL, inputs[:15], targets[:15], pending=inputs[:0])
    assert_allclose(predict(inputs[15:]), textbook(KERNEL, inputs[:15], targets[:15], inputs[15:]))


def test_a_pending_pick_takes_the_deviation_away_and_leaves_the_mean():
    inputs, targets = sample(20)
    (mean, deviation), (same, lower) = (
        pb2.posterior(KERNEL, inputs[:15], targets[:15], pending)(inputs[15:])
        for pending in (inputs[:0], inputs[[15, 15]])
    )
    assert_allclose(same, mean)
    assert (lower <= deviation).all() and lower[0] < 0.01 < deviation[0]


def test_no_kernel_nearby_is_likelier_than_the_fitted_one():
    inputs, targets = sample(40)

    def likelihood(kernel):
        noisy = covariance(kernel, inputs, inputs) + kernel[3] * np.eye(40)
        return stats.multivariate_normal.logpdf(targets, cov=noisy)

    fitted = pb2.fit(inputs, targets)
    assert fitted.forgetting <= 0.5 and likelihood(fitted) > likelihood(KERNEL)
    for move in itertools.chain(np.eye(4), -np.eye(4)):
        nearby = np.clip(fitted * 1.1**move, pb2.LOWEST, pb2.HIGHEST)
        assert likelihood(nearby) <= likelihood(fitted) + 1e-4


def test_rows_hold_the_latest_finite_gains_and_a_clone_starts_from_its_parent():
    scheduler, rng = build("pb2", LINE, 3, window=4, window_generations=1), np.random.default_rng(0)
    state, points = scheduler.init(rng, 3)[0], np.array([[0.1], [0.2], [0.3]])
    state, _ = scheduler.warm_up(rng, state, points, np.array([1.0, 2, 3]), 1)
    assert np.isnan(state["rows"]).all()
    state, decision = scheduler.update(rng, state, points, np.array([np.inf, 4, 9]), 2)
    assert decision.parent.tolist() == [2, 1, 2]
    assert_equal(state["rows"][2:], [[2, 2, 0.2, 2], [2, 3, 0.3, 6]])
    state, _ = scheduler.update(rng, state, points, np.array([10.0, 7, 8]), 3)
    assert_equal(state["rows"], [[2, 3, 0.3, 6], [3, 9, 0.1, 1], [3, 4, 0.2, 3], [3, 9, 0.3, -1]])


@pytest.mark.parametrize("peak", [0.15, 0.3, 0.6, 0.75])
def test_the_first_pick_maximizes_the_upper_bound(peak):
    state, decision = after(LINE, lambda x: 1 / (0.003 + (x - peak) ** 2), generations=3)
    time, start, x, gain = state["rows"][-16:].T
    clones = replaced(decision)
    fitness = [*start, *state["start"][clones]]
    start, asked = np.split((fitness - np.min(fitness)) / np.ptp(fitness), [16])
    inputs, targets = np.column_stack([(time - 2) / 2, start, x]), stats.zscore(gain)
    assert targets.max() > 2
    targets = targets.clip(-2, 2)

    grid = np.array([[1, asked[0], x] for x in np.linspace(0, 1, 501)])
    mean, deviation = textbook(pb2.fit(inputs, targets), inputs, targets, grid)
    highest = grid[np.argmax(mean + np.sqrt(0.2 + np.log(0.4 * 16)) * deviation), 2]
    assert decision.points[clones[0], 0] == pytest.approx(highest, abs=0.003)


def test_picks_are_made_for_the_generation_after_the_latest(monkeypatch):
    seen, fit = [], pb2.fit
    monkeypatch.setattr(
        pb2, "fit", lambda inputs, targets: seen.append(inputs) or fit(inputs, targets)
    )
    after(LINE, lambda x: x, generations=3)
    # Generations 2 and 3 were seen and 4 is asked for, which scales them to 0, 1/2 and 1.
    assert seen[0][:, 0].tolist() == [0] * 8 + [0.5] * 8


def test_picks_go_to_where_fitness_grew_fastest():
    _, decision = after(SQUARE, lambda x, y: -((x - 0.7) ** 2) - (y - 0.2) ** 2, generations=12)
    assert_allclose(decision.points[replaced(decision)], [[0.7, 0.2]] * 2, atol=0.1)


def test_picks_differ_where_gains_say_nothing():
    space = {"x": Choices(choices=range(6))}
    noise = np.random.default_rng(1)
    settings = {"parent_fraction": 0.01, "size": 12}
    _, decision = after(space, lambda x: noise.normal(size=12), **settings)
    assert len(set(decode(space, decision.points[replaced(decision)])["x"])) > 1


def test_a_large_population_shares_a_few_picks_and_still_goes_where_fitness_grew_fastest(
    monkeypatch,
):
    models, posterior = [], pb2.posterior
    monkeypatch.setattr(pb2, "posterior", lambda *a, **k: models.append(1) or posterior(*a, **k))
    _, decision = after(
        SQUARE,
        lambda x, y: -((x - 0.7) ** 2) - (y - 0.2) ** 2,
        size=4096,
        window=32,
        window_generations=1,
    )
    points = decision.points[replaced(decision)]
    assert len(models) == 64 and len(points) == 1024 and len(np.unique(points, axis=0)) > 1000
    assert_allclose(np.median(points, axis=0), [0.7, 0.2], atol=0.1)


def test_further_clones_share_the_pick_of_their_own_rank():
    picks, starts = np.array([[0.8], [0.2]]), np.array([9.0, 1])
    shared = pb2._share(np.random.default_rng(0), LINE, picks, starts, np.array([2.0, 8, 7, 0]))
    assert_allclose(shared[:, 0], [0.2, 0.8, 0.8, 0.2], atol=4 * 0.03)


@pytest.mark.parametrize(("size", "span"), [(4, 11), (16, 8), (128, 8), (1000, 8)])
def test_the_window_spans_generations_however_large_the_population(size, span):
    scheduler, rng = build("pb2", LINE, size), np.random.default_rng(0)
    state, points = scheduler.init(rng, size)
    for generation in range(1, 13):
        state, _ = scheduler.warm_up(rng, state, points, generation * points[:, 0], generation)
    time, _, x, gain = state["rows"][np.isfinite(state["rows"][:, 0])].T
    assert set(time) == set(range(13 - span, 13))
    assert_allclose(gain, x)
