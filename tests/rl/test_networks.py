import re

import jax
import numpy as np

from evosweep.rl.networks import Architecture, Network


def test_a_population_is_initialized_without_a_batched_factorization():
    """Several of those at once hang the CPU's thread pool, now and then."""
    layers = Architecture(hidden_sizes=(8,), activation="tanh", layer_norm=False, conv_channels=())
    init = jax.jit(jax.vmap(jax.vmap(Network(layers, (3,), 2, memory_size=4).init)))
    keys = jax.random.split(jax.random.key(0), (2, 5))

    lowered = init.lower(keys)
    shapes = re.findall(r"geqrf.* : \(tensor<([\dx]+)xf32>\)", lowered.as_text())
    assert shapes and all(shape.count("x") == 1 for shape in shapes)

    kernels = np.reshape(lowered.compile()(keys)["hidden_0"]["kernel"], (10, 3, 8))
    np.testing.assert_allclose(kernels @ kernels.mT, np.tile(2 * np.eye(3), (10, 1, 1)), atol=1e-5)
    assert len(np.unique(kernels[:, 0, 0])) == 10
