"""The environment protocol."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

if TYPE_CHECKING:
    from evosweep.core.step import Step

MASK = "action_mask"
"""The part of a dictionary observation that says which options are legal."""


@dataclass(frozen=True)
class Discrete:
    """The `n` integers from `start` on."""

    n: int
    start: int = 0

    shape: ClassVar[tuple[int, ...]] = ()

    def __repr__(self) -> str:
        return f"Discrete(n={self.n}{f', start={self.start}' if self.start else ''})"


class MultiDiscrete:
    """Arrays of integers, in which entry i is one of the `nvec[i]` from `start[i]` on.

    Example:
        `MultiDiscrete([3, 2])` is a choice among three options and one between two.
    """

    def __init__(self, nvec: ArrayLike, start: ArrayLike = 0) -> None:
        self.nvec = np.asarray(nvec)
        self.shape = self.nvec.shape
        self.start = np.broadcast_to(start, self.shape)

    def __repr__(self) -> str:
        start = f", start={self.start.tolist()}" if self.start.any() else ""
        return f"MultiDiscrete({self.nvec.tolist()}{start})"


class MultiBinary:
    """Integer arrays of 0 and 1, of a length or a shape.

    Example:
        `MultiBinary(4)` is four switches.
    """

    start = 0

    def __init__(self, shape: int | tuple[int, ...]) -> None:
        self.shape: tuple[int, ...] = tuple(np.ravel(shape).tolist())

    def __repr__(self) -> str:
        return f"MultiBinary({self.shape})"


class Box:
    """Arrays of one shape, between bounds that may be infinite.

    The bounds are broadcast to `shape`, which is theirs if it is not given. With a `dtype` of
    integers or `bool`, actions are whole numbers.

    Attributes:
        low, high: As float32, in which networks compute.
        exact_bounds: Both, as float64.
    """

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        shape: tuple[int, ...] | None = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        if shape is None:
            shape = np.broadcast_shapes(np.shape(low), np.shape(high))
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.exact_bounds = [np.broadcast_to(np.asarray(x, float), shape) for x in (low, high)]
        with np.errstate(over="ignore"):  # what float32 cannot hold is no bound to it
            self.low = np.broadcast_to(np.asarray(low, np.float32), shape)
            self.high = np.broadcast_to(np.asarray(high, np.float32), shape)

    def __repr__(self) -> str:
        dtype = "" if self.dtype == np.float32 else f", {self.dtype}"
        return f"Box({self.low.min():g}, {self.high.max():g}, {self.shape}{dtype})"


ArraySpace = Box | Discrete | MultiDiscrete | MultiBinary
Space = ArraySpace | Mapping[str, "Space"] | tuple["Space", ...]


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
    step: Callable[[Any, Any, Any], tuple[Any, "Step"]]
    observation_space: Space
    action_space: Space
    max_steps: int
    render: Callable[[Any], ArrayLike] | None = None
