"""The estimators against their definitions, written as plain sums."""

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from evosweep.rl import returns

STEPS = 7
seeds, fractions = st.integers(0, 2**32 - 1), st.floats(0, 1, width=32)
advantages, running_returns = jax.jit(returns.advantages), jax.jit(returns.running_returns)


def trajectory(seed):
    rng = np.random.default_rng(seed)
    done = rng.random(STEPS) < 0.3
    return *rng.normal(size=(3, STEPS)), done & (rng.random(STEPS) < 0.5), done


@given(seeds, fractions, fractions)
def test_advantages_are_discounted_sums_of_errors_within_an_episode(seed, discount, decay):
    reward, value, next_value, terminated, done = trajectory(seed)
    error = reward + discount * next_value * ~terminated - value
    expected = [
        sum(
            (discount * decay) ** (k - t) * error[k] for k in range(t, STEPS) if not done[t:k].any()
        )
        for t in range(STEPS)
    ]
    found = advantages(reward, terminated, done, value, next_value, discount, decay)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@given(seeds, fractions)
def test_a_target_ignores_whatever_follows_termination(seed, discount):
    reward, _, next_value, terminated, _ = trajectory(seed)
    found = returns.td_target(
        reward, terminated, np.where(terminated, np.nan, next_value), discount
    )
    np.testing.assert_allclose(found, reward + discount * next_value * ~terminated, atol=1e-5)


@given(seeds, fractions)
def test_running_returns_start_again_with_each_episode(seed, discount):
    reward, _, _, _, done = trajectory(seed)
    expected = [
        sum(discount ** (t - k) * reward[k] for k in range(t + 1) if not done[k:t].any())
        for t in range(STEPS)
    ]
    carried, found = running_returns(0.0, reward, done, discount)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(carried, 0 if done[-1] else expected[-1], atol=1e-5)
