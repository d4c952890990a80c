"""Scouts: a few candidates that search far from the evolver's center.

Where acting costs and the reward is rare, every small step away from doing nothing is a loss, and
ranks hide how much better a rare success is. So some candidates take large steps, and the search
moves to a candidate that is far ahead of all that the others have shown.
"""

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.ranking import best

_SIGMAS = 0.1, 0.5  # from a step that changes a policy somewhat to one that leaves little of it
_FAR = 10  # interquartile ranges of the other candidates' fitness
_MEMORY = 4  # steps
UNKNOWN = np.finfo(np.float32).min


def propose(key: jax.Array, center: jax.Array, count: int) -> jax.Array:
    sigmas = jnp.geomspace(*_SIGMAS, count, dtype=center.dtype)
    return center + sigmas[:, None] * jax.random.normal(key, (count, len(center)), center.dtype)


def judge(
    fitness: jax.Array, near: int, usual: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The fittest candidate, whether it is far ahead, and the usual fitness from now on.

    A step that is worse than usual asks for a larger lead. Otherwise a good policy that meets one
    hard episode would be given up for a scout that is lucky in it.

    Args:
        fitness: That of the `near` candidates of the evolver, and then that of the scouts.
        usual: A running mean of the former's medians, or `UNKNOWN`.
    """
    finite = jnp.where(jnp.isfinite(fitness), fitness, jnp.nan)
    low, median, high = jnp.nanquantile(finite[:near], jnp.array([0.25, 0.5, 0.75]))
    before = jnp.where(usual == UNKNOWN, median, usual)
    bar = median + _FAR * (high - low) + _MEMORY * jnp.maximum(before - median, 0)
    after = jnp.where(jnp.isnan(median), usual, before + (median - before) / _MEMORY)
    fittest = best(fitness)
    return fittest, finite[fittest] > bar, after.astype(usual.dtype)
