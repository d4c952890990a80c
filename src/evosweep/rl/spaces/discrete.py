"""Spaces of whole numbers that name options. A network acts by the index of each option."""

import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.env import Discrete, MultiBinary, MultiDiscrete
from evosweep.rl.spaces.kind import ArrayKind

MAX_OPTIONS = 2**24  # the replay buffer holds an index as float32


class MultiDiscreteKind(ArrayKind):
    """A network observes each entry as one-hot. An observation outside the space is all NaN."""

    name = "multi_discrete"

    @property
    def counts(self) -> np.ndarray:
        return np.asarray(self.space.nvec)

    @property
    def start(self) -> np.ndarray:
        return np.broadcast_to(self.space.start, self.shape).astype(np.int32)

    @property
    def choices(self) -> tuple[int, ...]:
        return tuple(map(int, self.counts.flat))

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return (sum(self.choices),)

    def features(self, obs: Any) -> jax.Array:
        obs = jnp.asarray(obs).reshape(self.shape)
        hot = (obs - self.start).reshape(-1, 1) == np.arange(max(self.choices))
        if len(set(self.choices)) > 1:
            hot = jnp.concatenate([hot[i, :count] for i, count in enumerate(self.choices)])
        return jnp.where(self.contains(obs), hot.ravel().astype(jnp.float32), jnp.nan)

    def nearest(self, features: np.ndarray) -> np.ndarray:
        entries = np.split(features, np.cumsum(self.choices)[:-1], axis=1)
        indices = np.stack([entry.argmax(1) for entry in entries], 1)
        return (indices.reshape(-1, *self.shape) + self.start).astype(np.int64)

    def contains(self, value: Any) -> jax.Array:
        index = jnp.asarray(value) - self.start
        inside = (index >= 0) & (index < self.counts.astype(np.int32))
        return (inside & (index == index.astype(jnp.int32))).all()

    def assemble(self, indices: Any, vector: Any) -> jax.Array:
        action: jax.Array = indices.reshape(self.shape)
        return action + self.start if self.start.any() else action

    def disassemble(self, action: Any) -> tuple[Any, Any, Any]:
        indices = (action - self.start).ravel().astype(jnp.int32)
        return indices, None, jnp.where(self.contains(action), 0, -jnp.inf)

    def faults(self, name: str, as_action: bool) -> Iterator[str]:
        counts, start = self.counts, np.asarray(self.space.start)
        if not counts.size or counts.dtype.kind not in "iu" or counts.min() < 1:
            yield f"{name} needs a whole number of choices, at least 1, not {counts.tolist()!r}."
        elif sum(self.choices) > MAX_OPTIONS:
            yield f"{name} has {sum(self.choices):,} options. The limit is {MAX_OPTIONS:,}."
        elif start.dtype.kind not in "iu" or np.abs(start).max() >= 2**31 - MAX_OPTIONS:
            yield f"{name} must start at a whole number within 32 bits, not {start.tolist()!r}."

    def describe(self, as_action: bool) -> dict[str, Any]:
        return {"type": self.name, "nvec": self.counts.tolist(), "start": self.start.tolist()}

    @classmethod
    def read(cls, description: Mapping[str, Any]) -> Any:
        return MultiDiscrete(description["nvec"], description["start"])


class DiscreteKind(MultiDiscreteKind):
    name = "discrete"

    @property
    def counts(self) -> np.ndarray:
        return np.asarray(self.space.n)

    @property
    def members(self) -> str:
        return f"the integers from {self.start} to {self.start + self.counts - 1}"

    def faults(self, name: str, as_action: bool) -> Iterator[str]:
        if isinstance(self.space.n, numbers.Integral):
            yield from super().faults(name, as_action)
        else:
            yield f"{name} needs a whole number of choices, at least 1, not {self.space.n!r}."

    def describe(self, as_action: bool) -> dict[str, Any]:
        start = {"start": int(self.start)} if self.start else {}
        return {"type": self.name, "n": int(self.counts), **start}

    @classmethod
    def read(cls, description: Mapping[str, Any]) -> Any:
        return Discrete(int(description["n"]), int(description.get("start", 0)))


class MultiBinaryKind(MultiDiscreteKind):
    """A network observes the bits as they are, and chooses each between two options."""

    name = "multi_binary"

    @property
    def counts(self) -> np.ndarray:
        return np.full(self.shape, 2)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self.shape if len(self.shape) == 3 else (math.prod(self.shape),)

    def features(self, obs: Any) -> jax.Array:
        bits = jnp.asarray(obs, jnp.float32).reshape(self.shape)
        return jnp.where(self.contains(bits), bits, jnp.nan).reshape(self.feature_shape)

    def nearest(self, features: np.ndarray) -> np.ndarray:
        return (features > 0.5).reshape(-1, *self.shape).astype(np.int64)

    def describe(self, as_action: bool) -> dict[str, Any]:
        return {"type": self.name, "shape": [*map(int, self.shape)]}

    @classmethod
    def read(cls, description: Mapping[str, Any]) -> Any:
        return MultiBinary(tuple(description["shape"]))
