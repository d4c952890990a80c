"""`Discrete`: a network observes it as one-hot, and acts by the index of an option."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.env import Discrete
from evosweep.rl.spaces.kind import Action, ArrayKind


class DiscreteKind(ArrayKind):
    name = "discrete"
    space: Discrete

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return (self.space.n,)

    def features(self, obs: Any) -> jax.Array:
        return jax.nn.one_hot(obs, self.space.n, dtype=jnp.float32)

    def nearest(self, features: np.ndarray) -> np.ndarray:
        return features.argmax(1)

    def contains(self, value: jax.Array) -> jax.Array:
        return (value >= 0) & (value < self.space.n)

    @property
    def choices(self) -> tuple[int, ...]:
        return (int(self.space.n),)

    def to_env(self, action: Action) -> jax.Array:
        return jnp.asarray(action)

    def from_env(self, action: Any) -> tuple[Action, jax.Array]:
        return action, jnp.where(self.contains(action), 0, -jnp.inf)

    def describe(self, as_action: bool) -> dict[str, Any]:
        return {"type": self.name, "n": int(self.space.n)}

    @classmethod
    def read(cls, description: Mapping[str, Any]) -> Discrete:
        return Discrete(int(description["n"]))
