"""A replay buffer as one array, so that adding is one scatter and sampling is one gather."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evosweep.rl.kinds import Kind
from evosweep.rl.normalizer import RewardScale
from evosweep.rl.rollout import Transition

NO_SOURCE = -1


class Buffer(NamedTuple):
    rows: jax.Array  # [capacity, width]
    sources: jax.Array  # each row's index among those that it was added with
    cursor: jax.Array  # where the next row goes
    size: jax.Array
    reward_scale: RewardScale | None = None  # of all rows so far, if rewards are normalized


def init(capacity: int, width: int) -> Buffer:
    zero = jnp.zeros((), jnp.int32)
    return Buffer(
        jnp.zeros((capacity, width)), jnp.full(capacity, NO_SOURCE, jnp.int32), zero, zero
    )


def add(buffer: Buffer, rows: jax.Array) -> Buffer:
    """Adds the rows that are finite, in order, in place of the oldest."""
    capacity = len(buffer.rows)
    finite = jnp.isfinite(rows).all(1)
    count, offset = finite.sum(dtype=buffer.size.dtype), jnp.cumsum(finite) - 1
    # Of more rows than fit, only the last ones, since two writes to one place have no order.
    kept = finite & (offset >= count - capacity)
    place = jnp.where(kept, (buffer.cursor + offset) % capacity, capacity)
    return buffer._replace(
        rows=buffer.rows.at[place].set(rows, mode="drop"),
        sources=buffer.sources.at[place].set(jnp.arange(len(rows), dtype=jnp.int32), mode="drop"),
        cursor=(buffer.cursor + count) % capacity,
        size=jnp.minimum(buffer.size + count, capacity),
    )


def draw(key: jax.Array, buffer: Buffer, shape: tuple[int, ...]) -> jax.Array:
    """Uniformly random places among those filled."""
    return jax.random.randint(key, shape, 0, jnp.maximum(buffer.size, 1))


def retract(buffer: Buffer, lengths: jax.Array, rollout_length: int, settled: jax.Array) -> Buffer:
    """Takes each environment's newest rows out again. Copies of old rows take their places.

    Every `add` had `rollout_length` rows of each environment in turn, so a row's source tells
    whose it is. With nothing to take out, this costs nothing.

    Args:
        lengths: How many rows to take out, for each environment.
        settled: How many of the oldest rows belong to episodes that are over.
    """
    capacity = len(buffer.rows)
    reach = min(len(lengths) * rollout_length, capacity)  # from an episode's row to its next

    def place_of(age: jax.Array) -> jax.Array:
        return (buffer.cursor - 1 - age) % capacity

    def take_out_one(carry: tuple[jax.Array, jax.Array, jax.Array]) -> Any:
        rows, left, passed = carry
        env = left.argmax()
        ages = passed[env] + jnp.arange(reach, dtype=passed.dtype)
        is_own = (ages < buffer.size) & (buffer.sources[place_of(ages)] // rollout_length == env)
        found, age = is_own.any(), ages[is_own.argmax()]
        place = place_of(age)
        old_place = place_of(buffer.size - 1 - place % settled)
        return (
            rows.at[place].set(rows[jnp.where(found, old_place, place)]),
            left.at[env].set(jnp.where(found, left[env] - 1, 0)),
            passed.at[env].set(age + 1),
        )

    start = buffer.rows, lengths, jnp.zeros_like(lengths)
    rows, _, _ = jax.lax.while_loop(lambda carry: carry[1].any(), take_out_one, start)
    return buffer._replace(rows=rows)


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
    terms: int = 0  # of the training reward. They come last

    @property
    def width(self) -> int:
        action = len(self.actions.choices) + self.actions.dimensions
        return 2 * math.prod(self.obs_shape) + action + 2 + self.terms

    def pack(self, steps: Transition, where: jax.Array | bool = True) -> jax.Array:
        """One row per transition. Those outside `where` become NaN, which `add` leaves out."""
        parts = [steps.obs, steps.next_obs, steps.reward, steps.terminated, steps.action]
        parts += [] if steps.terms is None else [steps.terms]
        rows = jnp.concatenate([x.reshape(steps.reward.size, -1) for x in parts], 1, jnp.float32)
        return jnp.where(jnp.broadcast_to(where, steps.reward.shape).reshape(-1, 1), rows, jnp.nan)

    def unpack(self, rows: jax.Array) -> Batch:
        size = math.prod(self.obs_shape)
        obs, next_obs, rest, _ = jnp.split(rows, [size, 2 * size, self.width - self.terms], axis=1)
        return Batch(
            obs=obs.reshape(-1, *self.obs_shape),
            action=rest[:, 2].astype(jnp.int32) if self.actions.choices else rest[:, 2:],
            reward=rest[:, 0],
            next_obs=next_obs.reshape(-1, *self.obs_shape),
            terminated=rest[:, 1] > 0,
        )

    def terms_in(self, rows: jax.Array) -> jax.Array | None:
        return rows[:, -self.terms :] if self.terms else None

    def rewards_in(self, rows: jax.Array) -> jax.Array:
        """The task's reward, and then the terms."""
        return jnp.column_stack([self.unpack(rows).reward, rows[:, self.width - self.terms :]])
