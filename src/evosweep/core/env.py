"""The environment protocol."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Discrete:
    """The integers from 0 to `n - 1`."""

    n: int

    shape: ClassVar[tuple[int, ...]] = ()


class Box:
    """Arrays of one shape, between bounds that may be infinite.

    The bounds are broadcast to `shape`, which is theirs if it is not given.
    """

    def __init__(
        self, low: ArrayLike, high: ArrayLike, shape: tuple[int, ...] | None = None
    ) -> None:
        if shape is None:
            shape = np.broadcast_shapes(np.shape(low), np.shape(high))
        self.shape = tuple(shape)
        self.low = np.broadcast_to(np.asarray(low, np.float32), shape)
        self.high = np.broadcast_to(np.asarray(high, np.float32), shape)

    def __repr__(self) -> str:
        return f"Box({self.low.min():g}, {self.high.max():g}, {self.shape})"


Space = Box | Discrete | Mapping[str, "Space"]


class Step(NamedTuple):
    """What one action led to. `obs` is the true next observation, at an episode's end too."""

    obs: Any
    reward: Any
    terminated: Any  # the episode reached an end of its own: nothing follows
    truncated: Any = False  # it was cut short: learners bootstrap from `obs`


@dataclass(frozen=True)
class Env:
    """One environment, as pure functions. It never resets itself, and the caller batches it.

    Attributes:
        reset: `key -> state, obs`.
        step: `(key, state, action) -> state, Step`.
        max_steps: Episodes are truncated after this many steps, whatever `step` says.
        render: `state -> image`, as RGB bytes of shape `[height, width, 3]`. It is never traced.
    """

    reset: Callable[[Any], tuple[Any, Any]]
    step: Callable[[Any, Any, Any], tuple[Any, Step]]
    observation_space: Space
    action_space: Space
    max_steps: int
    render: Callable[[Any], ArrayLike] | None = None
