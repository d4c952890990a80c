"""The kinds of arrays, and `kind_of` to find the kind of any space."""

import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.env import Box, Discrete, MultiBinary, MultiDiscrete, Space
from evosweep.rl.kinds import ArrayKind, DictKind, Kind, TupleKind

MAX_OPTIONS = 2**24  # the replay buffer holds an index as float32
LARGEST_INTEGER = 2**22  # up to which a float32 in [-1, 1] can be scaled to every whole number
_STANDS_FOR_INFINITY = 1e30


class BoxKind(ArrayKind):
    """A network acts in [-1, 1], which is scaled to the bounds and rounded for integers."""

    name = "box"
    space: Box

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self.shape if len(self.shape) == 3 else (math.prod(self.shape),)

    def features(self, obs: Any) -> jax.Array:
        return jnp.asarray(obs, jnp.float32).reshape(self.feature_shape)

    def nearest(self, features: np.ndarray) -> np.ndarray:
        return features.reshape(-1, *self.shape).astype(np.float32)

    def contains(self, value: Any) -> jax.Array:
        return jnp.all((value >= self.space.low) & (value <= self.space.high))

    @property
    def dimensions(self) -> int:
        return math.prod(self.shape)

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite([self.space.low, self.space.high]).all())

    @property
    def rounded(self) -> bool:
        return self.space.dtype.kind in "biu"

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest action."""
        low, high = self.space.low, self.space.high
        return (np.ceil(low), np.floor(high)) if self.rounded else (low, high)

    @property
    def scale(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle and half the width of each dimension; 0 and 1 for one that lacks a bound.

        A range of whole numbers is half a unit wider at each end, so that all get an equal share.
        """
        low, high = self.bounds
        bounded = np.isfinite(low) & np.isfinite(high)
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        return high / 2 + low / 2, high / 2 - low / 2 + np.float32(self.rounded / 2)

    def assemble(self, indices: Any, vector: Any) -> jax.Array:
        middle, half_width = self.scale
        scaled = middle + half_width * vector.reshape(self.shape)
        action = jnp.clip(jnp.floor(scaled + 0.5) if self.rounded else scaled, *self.bounds)
        if self.space.dtype == np.float32:  # the default, which follows JAX into double precision
            return action
        return action.astype(jax.dtypes.canonicalize_dtype(self.space.dtype))

    def disassemble(self, action: Any) -> tuple[Any, Any, Any]:
        middle, half_width = self.scale
        return None, ((action - middle) / half_width).ravel(), -jnp.log(half_width).sum()

    def faults(self, name: str, as_action: bool) -> Iterator[str]:
        low, high = self.space.exact_bounds
        if not low.size:
            yield f"{name} is empty: its shape is {self.shape}."
        elif not (low <= high).all():
            yield f"{name} has a low bound that is above its high bound, or NaN."
        elif not (self.rounded or jnp.issubdtype(self.space.dtype, jnp.floating)):
            yield f"{name} must hold real numbers, integers or bool, not {self.space.dtype}."
        elif _too_narrow(low, high):
            yield (
                f"{name} has a range that is too narrow for its distance from 0: networks compute "
                f"in float32, which cannot tell its values apart. Subtract the offset."
            )
        elif as_action:
            yield from self._integer_faults(name) if self.rounded else self._real_faults(name)

    def _integer_faults(self, name: str) -> Iterator[str]:
        (low, high), dtype = self.bounds, self.space.dtype.name
        least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        least, most = max(least, -LARGEST_INTEGER), min(most, LARGEST_INTEGER)
        if low.min() < least or high.max() > most:
            yield (
                f"{name} is {self.space}, but a network's actions of {dtype} can only go from "
                f"{least:,} to {most:,}. Declare the range that is needed."
            )
        elif (low > high).any():
            yield f"{name} holds {dtype}, but there is no whole number between its bounds."

    def _real_faults(self, name: str) -> Iterator[str]:
        low, high = self.bounds
        if (np.isfinite([low, high]) & (np.abs([low, high]) >= _STANDS_FOR_INFINITY)).any():
            yield (
                f"{name} is {self.space}, and actions would be scaled to that size. Declare the "
                f"range that is needed, or an infinite bound."
            )
        elif ((np.isinf(low) | np.isinf(high)) & ((low > 1) | (high < -1))).any():
            yield (
                f"{name} is {self.space}. A dimension that lacks a bound is not scaled, so a "
                f"network would start outside it, within [-1, 1]. Declare both bounds."
            )

    def describe(self, as_action: bool) -> dict[str, Any]:
        box: dict[str, Any] = {"type": self.name, "shape": [*map(int, self.shape)]}
        if as_action:  # as text, because JSON has no infinity
            box["low"] = self.space.low.astype(str).tolist()
            box["high"] = self.space.high.astype(str).tolist()
        return box | ({"dtype": self.space.dtype.name} if as_action and self.rounded else {})

    @classmethod
    def read(cls, description: Mapping[str, Any]) -> Box:
        low, high = description.get("low", "-inf"), description.get("high", "inf")
        return Box(low, high, tuple(description["shape"]), description.get("dtype", "float32"))


def _too_narrow(low: np.ndarray, high: np.ndarray) -> bool:
    """Whether float32 has fewer than some hundred values between two bounds that differ."""
    has_range = np.isfinite(low) & np.isfinite(high) & (low < high)
    low, high = low[has_range] / 2, high[has_range] / 2  # so that the width cannot overflow
    spacing = np.finfo(np.float32).eps * np.maximum(np.abs(low), np.abs(high))
    return bool((spacing > (high - low) / 128).any())


class MultiDiscreteKind(ArrayKind):
    """A network acts by the index of each option, and observes each entry as one-hot.

    An observation outside the space is all NaN.
    """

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


_ARRAYS: dict[type, type[ArrayKind]] = {
    Box: BoxKind,
    Discrete: DiscreteKind,
    MultiDiscrete: MultiDiscreteKind,
    MultiBinary: MultiBinaryKind,
}


def same_form(one: Space, other: Space) -> bool:
    """Whether one network fits both. Their bounds may differ."""
    return kind_of(one).describe(as_action=False) == kind_of(other).describe(as_action=False)


def random_action(key: jax.Array, space: Space) -> Any:
    """In the environment's own units."""
    actions = kind_of(space)
    return actions.to_env(actions.random_action(key))


def kind_of(space: Space) -> Kind:
    if isinstance(space, Mapping):
        return DictKind({name: kind_of(space[name]) for name in sorted(space)})
    if isinstance(space, tuple):
        return TupleKind(dict(enumerate(map(kind_of, space))))
    return next(kind(space) for cls, kind in _ARRAYS.items() if isinstance(space, cls))


def read_space(description: Mapping[str, Any]) -> Space:
    """The inverse of `Kind.describe`."""
    if description["type"] == DictKind.name:
        return {name: read_space(part) for name, part in description["parts"].items()}
    if description["type"] == TupleKind.name:
        return tuple(map(read_space, description["parts"]))
    return {kind.name: kind for kind in _ARRAYS.values()}[description["type"]].read(description)
