import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from evosweep.rl import optimizer


@jax.jit
def descend(weights, state, gradient):
    gradients = jnp.full(4, gradient, jnp.float32)
    return optimizer.descend_clipped(weights, state, gradients, 0.1, optimizer.spike_norm(state))


def after(*gradients):
    weights, state = jnp.zeros(4), optimizer.init(jnp.zeros(4))
    for gradient in gradients:
        weights, state, taken = descend(weights, state, float(gradient))
    return weights, state, taken


def test_a_steady_gradient_moves_each_weight_by_the_learning_rate():
    weights, _, taken = after(5, 5, 5)
    assert taken and np.allclose(weights, -0.3, rtol=1e-4)


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_changes_nothing(fault):
    *skipped, taken = after(5, fault)
    assert not taken
    chex.assert_trees_all_equal(skipped, list(after(5)[:2]))


def test_a_spike_counts_as_thirty_times_the_usual_gradient():
    chex.assert_trees_all_close(after(2, 2, 1e12), after(2, 2, 60), rtol=1e-4)


def test_a_lasting_change_of_scale_comes_through():
    _, state, _ = after(*[1] * 100, *[1e6] * 100)
    np.testing.assert_allclose(state.mu, 1e6, rtol=1e-2)
