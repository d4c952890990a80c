"""A batch of observations or actions as one float32 matrix, which is quick to send to a worker.

The columns are the space's arrays one after another, a dictionary's in the order of their names.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from evosweep.core.env import ArraySpace, Box, Space
from evosweep.core.errors import InputError


def arrays(space: Space) -> Iterator[ArraySpace]:
    if isinstance(space, Mapping | tuple):
        for _, part in _parts(space):
            yield from arrays(part)
    else:
        yield space


def width(space: Space) -> int:
    return sum(math.prod(array.shape) for array in arrays(space))


def to_rows(space: Space, batch: Any, count: int, xp: Any = np) -> Any:
    """Each array of `batch` has a leading axis of that count. `xp` is NumPy's module or JAX's."""
    if isinstance(space, Mapping | tuple):
        return xp.hstack([to_rows(part, batch[key], count, xp) for key, part in _parts(space)])
    return xp.asarray(batch, np.float32).reshape(count, math.prod(space.shape))


def from_rows(space: Space, rows: Any) -> Any:
    """The inverse of `to_rows`, still in float32."""
    if not isinstance(space, Mapping | tuple):
        return rows.reshape(len(rows), *space.shape)
    values, first = {}, 0
    for key, part in _parts(space):
        values[key] = from_rows(part, rows[:, first : (first := first + width(part))])
    return values if isinstance(space, Mapping) else tuple(values.values())


def as_declared(space: Space, batch: Any) -> Any:
    """Actions in their space's dtype, and within bounds that float32 may have rounded."""
    if isinstance(space, Mapping | tuple):
        values = {key: as_declared(part, batch[key]) for key, part in _parts(space)}
        return values if isinstance(space, Mapping) else tuple(values.values())
    if not isinstance(space, Box):
        return batch.astype(np.int64)
    low, high = space.exact_bounds
    return np.minimum(np.maximum(batch, low), high).astype(space.dtype)


def stack(space: Space, values: Sequence[Any], name: str = "obs") -> Any:
    """A batch of single values. Raises `InputError` if they do not have the space's form."""
    if isinstance(space, Mapping | tuple):
        try:
            parts = {key: [value[key] for value in values] for key, _ in _parts(space)}
        except (KeyError, IndexError, TypeError):
            wanted = [key for key, _ in _parts(space)]
            raise InputError(f"env: {name} lacks some of the declared parts, {wanted}.") from None
        return {key: stack(part, parts[key], f"{name}[{key!r}]") for key, part in _parts(space)}
    try:
        batch = np.array(values, np.float32)
    except (TypeError, ValueError):
        raise InputError(f"env: {name} is {values[0]!r:.80}, but its space is {space}.") from None
    if batch.shape[1:] != space.shape and sizes(batch.shape[1:]) != sizes(space.shape):
        raise InputError(f"env: {name} has shape {batch.shape[1:]}, but its space is {space}.")
    return batch


def unstack(batch: Any) -> list[Any]:
    if isinstance(batch, dict):
        return [dict(zip(batch, row, strict=True)) for row in unstack(tuple(batch.values()))]
    if isinstance(batch, tuple):
        return list(zip(*map(unstack, batch), strict=True))
    return list(batch)


def _parts(space: Mapping[str, Space] | tuple[Space, ...]) -> list[tuple[Any, Space]]:
    if isinstance(space, Mapping):
        return [(key, space[key]) for key in sorted(space)]
    return list(enumerate(space))


def sizes(shape: tuple[int, ...]) -> list[int]:
    """Axes of size 1 may be there or not."""
    return [size for size in shape if size != 1]
