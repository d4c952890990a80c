"""Dictionaries of spaces. Their parts are joined in the order of their names."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from evosweep.core.errors import InputError
from evosweep.rl.spaces.kind import Action, ArrayKind, Kind


class DictKind(Kind):
    name = "dict"

    def __init__(self, parts: Mapping[Any, Kind]) -> None:
        self.parts = parts

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return (sum(part.feature_size for part in self.parts.values()),)

    def features(self, obs: Any) -> jax.Array:
        return jnp.concatenate(
            [part.features(obs[key]).ravel() for key, part in self.parts.items()]
        )

    def contains(self, value: Any) -> jax.Array:
        return jnp.array([part.contains(value[key]) for key, part in self.parts.items()]).all()

    def to_env(self, action: Action) -> Any:
        raise NotImplementedError

    def from_env(self, action: Any) -> tuple[Action, jax.Array]:
        raise NotImplementedError

    def arrays(self, name: str) -> dict[str, ArrayKind]:
        nested = (part.arrays(f"{name}.{key}") for key, part in self.parts.items())
        return {path: kind for arrays in nested for path, kind in arrays.items()}

    def flatten(self, name: str, value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping) or self.parts.keys() - value.keys():
            raise InputError(f"{name}: expected a dictionary with the keys {list(self.parts)}.")
        nested = (part.flatten(f"{name}.{key}", value[key]) for key, part in self.parts.items())
        return {path: array for arrays in nested for path, array in arrays.items()}

    def unflatten(self, arrays: Iterator[Any]) -> Any:
        return {key: part.unflatten(arrays) for key, part in self.parts.items()}

    def describe(self, as_action: bool) -> dict[str, Any]:
        parts = {key: part.describe(as_action) for key, part in self.parts.items()}
        return {"type": self.name, "parts": parts}
