"""What each kind of space means to a network: one module per kind, and `kind_of` to find it."""

from collections.abc import Mapping
from typing import Any

from evosweep.core.env import Box, Discrete, MultiBinary, MultiDiscrete, Space
from evosweep.rl.spaces.box import BoxKind
from evosweep.rl.spaces.discrete import DiscreteKind, MultiBinaryKind, MultiDiscreteKind
from evosweep.rl.spaces.kind import ArrayKind, Kind
from evosweep.rl.spaces.parts import DictKind, TupleKind

_ARRAYS: dict[type, type[ArrayKind]] = {
    Box: BoxKind,
    Discrete: DiscreteKind,
    MultiDiscrete: MultiDiscreteKind,
    MultiBinary: MultiBinaryKind,
}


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
