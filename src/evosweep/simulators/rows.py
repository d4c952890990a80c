"""Gymnasium's spaces as evosweep's, and a batch of their values as one float32 matrix.

Such rows are quick to send to a worker. The columns are the space's arrays one after another, a
dictionary's in the order of their names.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from evosweep.core.env import MASK, ArraySpace, Box, Discrete, MultiBinary, MultiDiscrete, Space
from evosweep.core.errors import InputError, suggest

_LARGEST = 2**24  # whole number that a row of float32 holds exactly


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
        values[key] = from_rows(part, rows[:, first : first + width(part)])
        first += width(part)
    return values if isinstance(space, Mapping) else tuple(values.values())


def as_declared(space: Space, declared: Any, batch: Any) -> Any:
    """Actions in the dtypes of Gymnasium's space, and within bounds that float32 may round."""
    if isinstance(space, Mapping | tuple):
        values = {key: as_declared(part, declared[key], batch[key]) for key, part in _parts(space)}
        return values if isinstance(space, Mapping) else tuple(values.values())
    if isinstance(space, Box):
        low, high = space.exact_bounds
        batch = np.minimum(np.maximum(batch, low), high)
    return batch.astype(declared.dtype)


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


def from_gymnasium(space: Any, name: str) -> Space:
    from gymnasium import spaces

    match space:
        case spaces.Box():
            return Box(space.low, space.high, space.shape, np.dtype(space.dtype))
        case spaces.Discrete() if abs(int(space.start)) + int(space.n) <= _LARGEST:
            return Discrete(int(space.n), int(space.start))
        case spaces.MultiDiscrete() if (np.abs(space.start) + space.nvec <= _LARGEST).all():
            return MultiDiscrete(space.nvec, space.start)
        case spaces.MultiBinary():
            return MultiBinary(space.shape)
        case spaces.Dict():
            return {key: from_gymnasium(x, f"{name}[{key!r}]") for key, x in space.spaces.items()}
        case spaces.Tuple():
            return tuple(from_gymnasium(x, f"{name}[{i}]") for i, x in enumerate(space.spaces))
    raise InputError(
        f"env: {name} is {space}. A network needs Gymnasium's Box, Discrete, MultiDiscrete or "
        f"MultiBinary, with options up to {_LARGEST:,}, or a Dict or Tuple of them. Convert it in "
        f"a wrapper, or name the other parts of an observation in env.observed."
    )


def observed_parts(space: Any, names: Sequence[str] | None) -> Any:
    """Gymnasium's space with only these parts, and with its action mask."""
    from gymnasium import spaces

    if names is None:
        return space
    if not isinstance(space, spaces.Dict):
        raise InputError("env.observed: this environment's observation has no named parts.")
    for name in names:
        if name not in space.spaces:
            hint = suggest(name, space.spaces)
            raise InputError(f"env.observed: there is no part '{name}'. {hint}")
    return spaces.Dict({k: x for k, x in space.spaces.items() if k in (*names, MASK)})


def as_played(space: Any, obs: Any) -> Any:
    """Gymnasium's space, put right where an observation has another form.

    A wrapper that crops, flattens or picks from observations often leaves the space as it was.
    """
    from gymnasium import spaces

    if isinstance(obs, Mapping):
        parts = space.spaces if isinstance(space, spaces.Dict) else {}
        names = [name for name in obs if name in parts] or obs
        return spaces.Dict({name: as_played(parts.get(name), obs[name]) for name in names})
    if isinstance(space, spaces.Tuple) and isinstance(obs, Collection) and len(obs) == len(space):
        return spaces.Tuple(map(as_played, space.spaces, obs))
    if isinstance(obs, str) and space is None:
        return spaces.Text(max(len(obs), 1))
    try:
        array = np.asarray(obs)
    except ValueError:  # its parts differ in shape
        return spaces.Tuple(as_played(None, part) for part in obs)
    has_parts = isinstance(space, spaces.Dict | spaces.Tuple | None)
    is_plain = has_parts or space.shape is not None
    if not is_plain or array.dtype.kind not in "biuf":
        return space
    if not has_parts and sizes(space.shape) == sizes(array.shape):
        return space
    if array.dtype == np.uint8:
        return spaces.Box(0, 255, array.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, array.shape)


def with_mask(obs: Any, mask: Any) -> dict[str, Any]:
    """An observation with its mask, which Gymnasium gives apart. Or the spaces of the two."""
    return {**obs, MASK: mask} if isinstance(obs, Mapping) else {"observation": obs, MASK: mask}


def flat_mask(mask: Any) -> np.ndarray:
    """Gymnasium has a mask for each choice, nested as the action space is."""
    if isinstance(mask, Mapping):
        mask = [mask[key] for key in sorted(mask)]
    if isinstance(mask, tuple | list):
        return np.concatenate([flat_mask(part) for part in mask if part is not None])
    return np.ravel(mask)
