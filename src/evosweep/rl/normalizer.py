"""Running statistics by which observations and rewards are scaled."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

CLIP = 10.0
EPSILON = 1e-8
OUTLIER = 30.0  # standard deviations


class Moments(NamedTuple):
    """A mean and a variance, merged batch by batch (Chan, Golub and LeVeque 1979)."""

    mean: jax.Array
    variance: jax.Array
    samples: jax.Array  # a float, which loses precision where an integer would wrap


def init(shape: tuple[int, ...]) -> Moments:
    """Moments of no samples, which leave values as they are."""
    return Moments(jnp.zeros(shape), jnp.ones(shape), jnp.zeros(()))


def update(moments: Moments, values: jax.Array, where: jax.Array | bool = True) -> Moments:
    """Takes in the finite samples of a batch, which can have any number of leading axes.

    An outlier counts as if it lay `OUTLIER` standard deviations from the mean, so that a few cannot
    ruin the moments. A real change of scale brings many, and each batch of them widens that bound.
    """
    batch_shape = values.shape[: values.ndim - moments.mean.ndim]
    rows = values.reshape(-1, moments.mean.size)
    used = jnp.broadcast_to(where, batch_shape).reshape(-1, 1)
    used &= jnp.isfinite(rows).all(1, keepdims=True)
    rows = jnp.clip(rows, *_bounds(moments))

    count = used.sum(dtype=jnp.float32)
    mean = jnp.where(used, rows, 0).sum(0) / jnp.maximum(count, 1)
    variance = jnp.where(used, (rows - mean) ** 2, 0).sum(0) / jnp.maximum(count, 1)

    samples = moments.samples + count
    new = count / jnp.maximum(samples, 1)
    shift = mean.reshape(moments.mean.shape) - moments.mean
    within = (1 - new) * moments.variance + new * variance.reshape(moments.mean.shape)
    return Moments(moments.mean + new * shift, within + new * (1 - new) * shift**2, samples)


def track(
    moments: Moments | None, values: jax.Array, where: jax.Array | bool = True
) -> Moments | None:
    """`update`, for a normalizer that may be switched off."""
    return None if moments is None else update(moments, values, where)


def normalize(moments: Moments | None, values: jax.Array) -> jax.Array:
    if moments is None:
        return values
    return jnp.clip((values - moments.mean) / jnp.sqrt(moments.variance + EPSILON), -CLIP, CLIP)


def _bounds(moments: Moments) -> tuple[jax.Array, jax.Array]:
    mean, variance = moments.mean.ravel(), moments.variance.ravel()
    # A value that has not varied yet has no scale but its size.
    deviation = jnp.where(variance > EPSILON, jnp.sqrt(variance), 1 + jnp.abs(mean))
    reach = jnp.where(moments.samples > 0, OUTLIER * deviation, jnp.inf)
    return mean - reach, mean + reach


class RewardScale(NamedTuple):
    """The typical size of the task's reward and of each term. Off-policy learners divide by it.

    It is Σr² / Σ|r|: the mean size, with each reward weighted by its size. A standard deviation
    would be 0 for a constant reward, and would grow as a sparse one is found more often, which
    would keep changing what the critics have to learn. This is 1 for both, if those rewards are 1.
    """

    typical: jax.Array  # 0 until there has been a reward other than 0
    total: jax.Array  # Σ|r|


def init_reward_scale(columns: int) -> RewardScale:
    return RewardScale(jnp.zeros(columns), jnp.zeros(columns))


def update_reward_scale(scale: RewardScale, rewards: jax.Array) -> RewardScale:
    """Takes in the finite rows. An outlier counts as `OUTLIER` times the typical size."""
    sizes = jnp.where(jnp.isfinite(rewards).all(1, keepdims=True), jnp.abs(rewards), 0)
    sizes = jnp.minimum(sizes, jnp.where(scale.typical > 0, OUTLIER * scale.typical, jnp.inf))
    total = scale.total + sizes.sum(0)
    shares = sizes / jnp.where(total > 0, total, 1)
    return RewardScale(scale.typical + (shares * (sizes - scale.typical)).sum(0), total)


def typical_sum(scale: RewardScale, weights: jax.Array) -> jax.Array:
    """What to divide a weighted sum of the reward and its terms by."""
    size = (jnp.abs(weights) * scale.typical).sum()
    return jnp.where(size > 0, size, 1)
