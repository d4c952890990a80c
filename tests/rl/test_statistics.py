"""Distributions against SciPy, and running moments against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from evosweep.rl import distributions, normalizer

update = jax.jit(normalizer.update)
MEAN, LOG_STD = jnp.array([0.3, -1.0]), jnp.array([-0.5, 0.2])


@given(st.integers(0, 2**32 - 1), st.integers(1, 5))
def test_moments_are_those_of_all_finite_samples_so_far(seed, batches):
    rng = np.random.default_rng(seed)
    values, wanted = rng.normal(5, 3, (batches, 8, 2)), rng.random((batches, 8)) < 0.8
    values[:, 1, 0], wanted[0, 0] = np.nan, True
    moments = normalizer.init((2,))
    for batch in zip(values, wanted, strict=True):
        moments = update(moments, *batch)
    used = values[wanted & np.isfinite(values).all(-1)]
    np.testing.assert_allclose(moments.mean, used.mean(0), atol=1e-4)
    np.testing.assert_allclose(moments.variance, used.var(0), atol=1e-3)


def test_categorical():
    found, p = distributions.Categorical(MEAN), special.softmax(MEAN)
    assert found.log_prob(jnp.array(1)) == pytest.approx(np.log(p[1]))
    assert found.entropy() == pytest.approx(stats.entropy(p))


def test_gaussian():
    found, normal = distributions.Gaussian(MEAN, LOG_STD), stats.norm(MEAN, np.exp(LOG_STD))
    assert found.log_prob(jnp.ones(2)) == pytest.approx(normal.logpdf(1).sum())
    assert found.entropy() == pytest.approx(normal.entropy().sum())


def test_a_squashed_density_integrates_to_one():
    actions = jnp.linspace(-0.9999, 0.9999, 4001)
    density = np.exp(distributions.TanhGaussian(MEAN[:1], LOG_STD[:1]).log_prob(actions[:, None]))
    assert integrate.trapezoid(density, actions) == pytest.approx(1, abs=1e-3)


def test_a_squashed_sample_has_its_own_density_and_stays_finite_when_saturated():
    squashed = distributions.TanhGaussian(MEAN, LOG_STD)
    action, log_prob = squashed.from_noise(jnp.array([0.5, -0.5]))
    assert log_prob == pytest.approx(float(squashed.log_prob(action)), abs=1e-4)

    def saturated(mean):
        return distributions.TanhGaussian(mean, LOG_STD).from_noise(jnp.ones(2))[1]

    assert all(np.isfinite(x).all() for x in jax.value_and_grad(saturated)(jnp.full(2, 50.0)))


def test_epsilon_greedy():
    explorer = distributions.EpsilonGreedy(jnp.tile(jnp.array([0.0, 2, 1]), (30_000, 1)), 0.3)
    shares = np.bincount(explorer.sample(jax.random.key(0))) / 30_000
    np.testing.assert_allclose(shares, [0.1, 0.8, 0.1], atol=0.01)


def test_an_outlier_counts_as_thirty_deviations():
    values = np.random.default_rng(0).normal(size=(10_000, 1)).astype("f4")
    before = update(normalizer.init((1,)), values)
    after = update(before, jnp.full((1, 1), 1e6))
    bounded = np.append(values, values.mean() + 30 * values.std())
    assert (after.mean, after.variance) == pytest.approx((bounded.mean(), bounded.var()), abs=1e-4)


@pytest.mark.parametrize("variance", [1.0, 0.0])
def test_moments_follow_a_real_change_of_scale(variance):
    """After a million samples, a twentieth more are a thousand times as wide."""
    moments = normalizer.Moments(jnp.zeros(1), jnp.full(1, variance), jnp.float32(1e6))
    for batch in np.random.default_rng(0).normal(0, 1000, (100, 500, 1)).astype("f4"):
        moments = update(moments, batch)
    assert moments.variance**0.5 == pytest.approx((1000**2 * 0.05 / 1.05) ** 0.5, rel=0.2)
