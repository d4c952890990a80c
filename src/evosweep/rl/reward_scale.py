"""The typical size of a reward, by which off-policy learners divide it.

It is Σr² / Σ|r|: the mean size, with each reward weighted by its size. A standard deviation would
be 0 for a constant reward, and would grow as a sparse one is found more often, which would keep
changing what the critics have to learn. This is 1 for both, if those rewards are 1.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from evosweep.rl.normalizer import OUTLIER


class RewardScale(NamedTuple):
    """An entry for the task's reward, and one for each term."""

    typical: jax.Array  # 0 until there has been a reward other than 0
    total: jax.Array  # Σ|r|


def init(columns: int) -> RewardScale:
    return RewardScale(jnp.zeros(columns), jnp.zeros(columns))


def update(scale: RewardScale, rewards: jax.Array) -> RewardScale:
    """Takes in the finite rows. An outlier counts as `OUTLIER` times the typical size."""
    sizes = jnp.where(jnp.isfinite(rewards).all(1, keepdims=True), jnp.abs(rewards), 0)
    sizes = jnp.minimum(sizes, jnp.where(scale.typical > 0, OUTLIER * scale.typical, jnp.inf))
    total = scale.total + sizes.sum(0)
    shares = sizes / jnp.where(total > 0, total, 1)
    return RewardScale(scale.typical + (shares * (sizes - scale.typical)).sum(0), total)


def of_sum(scale: RewardScale, weights: jax.Array) -> jax.Array:
    """What to divide a weighted sum of the reward and its terms by."""
    size = (jnp.abs(weights) * scale.typical).sum()
    return jnp.where(size > 0, size, 1)
