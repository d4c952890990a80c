"""Dictionaries and tuples of spaces. A dictionary's parts are in the order of their names."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from evosweep.core.errors import InputError
from evosweep.rl.spaces.kind import ArrayKind, Kind


class DictKind(Kind):
    name = "dict"

    def __init__(self, parts: Mapping[Any, Kind]) -> None:
        self.parts = parts

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return (sum(part.feature_size for part in self.parts.values()),)

    def features(self, obs: Any) -> jax.Array:
        each = [part.features(obs[key]).ravel() for key, part in self.parts.items()]
        return jnp.concatenate(each)

    def columns(self, key: Any) -> slice:
        """Where a part lies among the features."""
        before = list(self.parts.values())[: list(self.parts).index(key)]
        first = sum(part.feature_size for part in before)
        return slice(first, first + self.parts[key].feature_size)

    def by_part(self, features: jax.Array) -> Any:
        return self._join(
            {key: part.by_part(features[self.columns(key)]) for key, part in self.parts.items()}
        )

    @property
    def choices(self) -> tuple[int, ...]:
        return tuple(count for part in self.parts.values() for count in part.choices)

    @property
    def dimensions(self) -> int:
        return sum(part.dimensions for part in self.parts.values())

    @property
    def bounded(self) -> bool:
        return all(part.bounded for part in self.parts.values())

    @property
    def rounded(self) -> bool:
        return any(part.rounded for part in self.parts.values())

    def contains(self, value: Any) -> jax.Array:
        return jnp.array([part.contains(value[key]) for key, part in self.parts.items()]).all()

    def assemble(self, indices: Any, vector: Any) -> Any:
        action, i, j = {}, 0, 0
        for key, part in self.parts.items():
            own_indices = indices[i : i + len(part.choices)] if part.choices else None
            own_vector = vector[j : j + part.dimensions] if part.dimensions else None
            action[key] = part.assemble(own_indices, own_vector)
            i, j = i + len(part.choices), j + part.dimensions
        return self._join(action)

    def disassemble(self, action: Any) -> tuple[Any, Any, Any]:
        each = [part.disassemble(action[key]) for key, part in self.parts.items()]
        indices, vectors, terms = zip(*each, strict=True)
        return _concatenated(indices), _concatenated(vectors), sum(terms)

    def arrays(self, name: str) -> dict[str, ArrayKind]:
        nested = (part.arrays(f"{name}.{key}") for key, part in self.parts.items())
        return {path: kind for arrays in nested for path, kind in arrays.items()}

    def flatten(self, name: str, value: Any) -> dict[str, Any]:
        self._check_structure(name, value)
        nested = (part.flatten(f"{name}.{key}", value[key]) for key, part in self.parts.items())
        return {path: array for arrays in nested for path, array in arrays.items()}

    def unflatten(self, arrays: Iterator[Any]) -> Any:
        return self._join({key: part.unflatten(arrays) for key, part in self.parts.items()})

    def faults(self, name: str, as_action: bool) -> Iterator[str]:
        for key, part in self.parts.items():
            yield from part.faults(f"{name}[{key!r}]", as_action)

    def describe(self, as_action: bool) -> dict[str, Any]:
        parts = {key: part.describe(as_action) for key, part in self.parts.items()}
        return {"type": self.name, "parts": self._join(parts)}

    def _join(self, parts: dict[Any, Any]) -> Any:
        return parts

    def _check_structure(self, name: str, value: Any) -> None:
        if not isinstance(value, Mapping) or self.parts.keys() - value.keys():
            raise InputError(f"{name}: expected a dictionary with the keys {list(self.parts)}.")


class TupleKind(DictKind):
    """Its parts are named by their positions."""

    name = "tuple"

    def _join(self, parts: dict[Any, Any]) -> Any:
        return tuple(parts.values())

    def _check_structure(self, name: str, value: Any) -> None:
        if not isinstance(value, tuple | list) or len(value) != len(self.parts):
            raise InputError(f"{name}: expected a tuple of {len(self.parts)} parts.")


def _concatenated(arrays: tuple[Any, ...]) -> jax.Array | None:
    present = [array for array in arrays if array is not None]
    return jnp.concatenate(present) if present else None
