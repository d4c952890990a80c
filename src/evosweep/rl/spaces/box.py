"""`Box`: a network acts in [-1, 1], which is scaled to the bounds."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.env import Box
from evosweep.rl.spaces.kind import Action, ArrayKind


class BoxKind(ArrayKind):
    name = "box"
    space: Box

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self.shape if len(self.shape) == 3 else (math.prod(self.shape),)

    def features(self, obs: Any) -> jax.Array:
        return jnp.asarray(obs, jnp.float32).reshape(self.feature_shape)

    def nearest(self, features: np.ndarray) -> np.ndarray:
        return features.reshape(-1, *self.shape).astype(np.float32)

    def contains(self, value: jax.Array) -> jax.Array:
        return ((value >= self.space.low) & (value <= self.space.high)).all()

    @property
    def dimensions(self) -> int:
        return math.prod(self.shape)

    @property
    def scale(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle and half the width of each dimension; 0 and 1 for one that lacks a bound."""
        bounded = np.isfinite(self.space.low) & np.isfinite(self.space.high)
        low, high = np.where(bounded, self.space.low, -1), np.where(bounded, self.space.high, 1)
        return high / 2 + low / 2, high / 2 - low / 2

    def to_env(self, action: Action) -> jax.Array:
        middle, half_width = self.scale
        scaled = middle + half_width * action.reshape(self.shape)
        return jnp.clip(scaled, self.space.low, self.space.high)

    def from_env(self, action: Any) -> tuple[Action, jax.Array]:
        middle, half_width = self.scale
        return ((action - middle) / half_width).ravel(), -jnp.log(half_width).sum()

    def describe(self, as_action: bool) -> dict[str, Any]:
        box: dict[str, Any] = {"type": self.name, "shape": [*map(int, self.shape)]}
        if as_action:  # as text, because JSON has no infinity
            box["low"] = self.space.low.astype(str).tolist()
            box["high"] = self.space.high.astype(str).tolist()
        return box

    @classmethod
    def read(cls, description: Mapping[str, Any]) -> Box:
        low, high = description.get("low", "-inf"), description.get("high", "inf")
        return Box(low, high, tuple(description["shape"]))
