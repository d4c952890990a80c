import jax
import numpy as np
import pytest

from evosweep.learners.ppo import _shuffled


@pytest.mark.parametrize("count", [1, 2, 6, 512, 513])
def test_an_epoch_uses_each_sample_once(count):
    assert sorted(_shuffled(jax.random.key(0), count).tolist()) == list(range(count))


def test_every_order_is_as_likely():
    keys = jax.random.split(jax.random.key(0), 60_000)
    _, counts = np.unique(jax.vmap(lambda key: _shuffled(key, 3))(keys), axis=0, return_counts=True)
    np.testing.assert_allclose(counts, np.full(6, 10_000), rtol=0.04)
