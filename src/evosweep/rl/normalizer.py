"""Running mean and variance, merged batch by batch (Chan, Golub and LeVeque 1979)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

CLIP = 10.0
EPSILON = 1e-8
OUTLIER = 30.0  # standard deviations


class Moments(NamedTuple):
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
