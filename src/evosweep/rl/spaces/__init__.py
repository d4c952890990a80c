"""What each kind of space means to a network: one module per kind, and `kind_of` to find it."""

from collections.abc import Mapping
from typing import Any

from evosweep.core.env import Box, Discrete, Space
from evosweep.rl.spaces.box import BoxKind
from evosweep.rl.spaces.discrete import DiscreteKind
from evosweep.rl.spaces.kind import ArrayKind, Kind
from evosweep.rl.spaces.parts import DictKind

_ARRAYS: dict[type, type[ArrayKind]] = {Box: BoxKind, Discrete: DiscreteKind}


def kind_of(space: Space) -> Kind:
    if isinstance(space, Mapping):
        return DictKind({name: kind_of(space[name]) for name in sorted(space)})
    return next(kind(space) for cls, kind in _ARRAYS.items() if isinstance(space, cls))


def read_space(description: Mapping[str, Any]) -> Space:
    """The inverse of `Kind.describe`."""
    if description["type"] == DictKind.name:
        return {name: read_space(part) for name, part in description["parts"].items()}
    return {kind.name: kind for kind in _ARRAYS.values()}[description["type"]].read(description)
