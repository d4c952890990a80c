"""A replay buffer as one array, so that adding is one scatter and sampling is one gather."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from evosweep.rl.rollout import Transition
from evosweep.rl.spaces.kind import Kind


class Buffer(NamedTuple):
    rows: jax.Array  # [capacity, width]
    cursor: jax.Array  # where the next row goes
    size: jax.Array


def init(capacity: int, width: int) -> Buffer:
    zero = jnp.zeros((), jnp.int32)
    return Buffer(jnp.zeros((capacity, width)), zero, zero)


def add(buffer: Buffer, rows: jax.Array) -> Buffer:
    """Adds the rows that are finite, in order, in place of the oldest."""
    capacity = len(buffer.rows)
    finite = jnp.isfinite(rows).all(1)
    count, offset = finite.sum(), jnp.cumsum(finite) - 1
    # Of more rows than fit, only the last ones, since two writes to one place have no order.
    kept = finite & (offset >= count - capacity)
    place = jnp.where(kept, (buffer.cursor + offset) % capacity, capacity)
    return Buffer(
        rows=buffer.rows.at[place].set(rows, mode="drop"),
        cursor=(buffer.cursor + count) % capacity,
        size=jnp.minimum(buffer.size + count, capacity),
    )


def draw(key: jax.Array, buffer: Buffer, shape: tuple[int, ...]) -> jax.Array:
    """Uniformly random places among those filled."""
    return jax.random.randint(key, shape, 0, jnp.maximum(buffer.size, 1))


class Batch(NamedTuple):
    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    terminated: jax.Array


@dataclass(frozen=True)
class Packing:
    """Turns transitions into rows, and rows back into a batch."""

    obs_shape: tuple[int, ...]
    actions: Kind

    @property
    def width(self) -> int:
        action = len(self.actions.choices) + self.actions.dimensions
        return 2 * math.prod(self.obs_shape) + action + 2

    def pack(self, steps: Transition, where: jax.Array | bool = True) -> jax.Array:
        """One row per transition. Those outside `where` become NaN, which `add` leaves out."""
        parts = steps.obs, steps.next_obs, steps.reward, steps.terminated, steps.action
        rows = jnp.concatenate([x.reshape(steps.reward.size, -1) for x in parts], 1, jnp.float32)
        return jnp.where(jnp.broadcast_to(where, steps.reward.shape).reshape(-1, 1), rows, jnp.nan)

    def unpack(self, rows: jax.Array) -> Batch:
        size = math.prod(self.obs_shape)
        obs, next_obs, rest = jnp.split(rows, [size, 2 * size], axis=1)
        return Batch(
            obs=obs.reshape(-1, *self.obs_shape),
            action=rest[:, 2].astype(jnp.int32) if self.actions.choices else rest[:, 2:],
            reward=rest[:, 0],
            next_obs=next_obs.reshape(-1, *self.obs_shape),
            terminated=rest[:, 1] > 0,
        )
