"""Gymnasium's spaces as evosweep's, and where an action mask goes in an observation."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from evosweep.core.env import MASK, Box, Discrete, MultiBinary, MultiDiscrete, Space
from evosweep.core.errors import InputError

_LARGEST = 2**24  # whole number that a row of float32 holds exactly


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
        f"a wrapper."
    )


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
