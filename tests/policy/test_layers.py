import jax
import numpy as np
from numpy.testing import assert_allclose
from policy.actors import KINDS, actor, observations, random_parameters
from scipy import signal, stats

from evosweep import Box, Discrete


def test_the_encoder_of_a_grid_is_a_convolution():
    one = actor("q_values", Box(0, 1, (5, 4, 2)), Discrete(3), conv_channels=(3,), hidden_sizes=())
    weights, grid = random_parameters(one).weights, observations(one)
    kernels = np.moveaxis(weights["conv_0"]["kernel"].reshape(3, 3, 2, 3), -1, 0)
    maps = np.concatenate([signal.correlate(grid, kernel, "valid") for kernel in kernels], -1)
    features = np.tanh(maps + weights["conv_0"]["bias"]).ravel()
    expected = features @ weights["output"]["kernel"] + weights["output"]["bias"]
    assert_allclose(jax.jit(one.network.apply)(weights, grid)[0], expected, atol=1e-5)


def test_layer_norm_comes_before_the_activation():
    one = actor("gaussian", hidden_sizes=(6,), activation="relu", layer_norm=True)
    w, obs = random_parameters(one).weights, observations(one)
    x = stats.zscore(obs @ w["hidden_0"]["kernel"] + w["hidden_0"]["bias"])
    x = np.maximum(x * w["norm_0"]["scale"] + w["norm_0"]["bias"], 0)
    expected = x @ w["output"]["kernel"] + w["output"]["bias"]
    assert_allclose(jax.jit(one.network.apply)(w, obs)[0], expected, atol=1e-4)


def test_memory_lasts_through_an_episode_and_no_longer():
    one = KINDS["recurrent"]
    weights, done = random_parameters(one).weights, np.arange(6) == 2
    unroll = jax.jit(lambda obs: one.network.unroll(weights, obs, np.zeros(5, "f4"), done)[0])
    obs, other = observations(one, 6), observations(one, 6)
    other[0] += 1
    changed = np.abs(unroll(obs) - unroll(other)).max(1) > 0
    assert changed.tolist() == [True, True, True, False, False, False]
