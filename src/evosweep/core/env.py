"""The environment protocol: spaces, `Env`, and how long an episode may last."""

import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

if TYPE_CHECKING:
    from evosweep.core.step import Step

MASK = "action_mask"
"""The part of a dictionary observation that says which options are legal."""

STEP_CAP = 100_000
"""The steps after which an episode without a limit is given up. In scoring that is an error."""

LIMIT_NAMES = (
    "max_steps_in_episode",
    "max_episode_steps",
    "max_episode_length",
    "max_episode_len",
    "max_episode_timesteps",
    "max_timesteps",
    "max_time_steps",
    "max_steps",
    "episode_limit",
    "step_limit",
    "max_num_frames_per_episode",  # Atari's. A step takes at least a frame.
)
VAGUE_LIMIT_NAMES = ("episode_length", "time_limit", "horizon")
"""They may also mean a count so far, seconds, or how far a forecast reaches."""


@dataclass(frozen=True)
class Discrete:
    """A space of the `n` integers from `start` on.

    Attributes:
        n: The number of options.
        start: The first of them.

    Examples:
        >>> evosweep.Discrete(3, start=-1)  # left, stay and right
        Discrete(n=3, start=-1)
    """

    n: int
    start: int = 0

    shape: ClassVar[tuple[int, ...]] = ()

    def __repr__(self) -> str:
        return f"Discrete(n={self.n}{f', start={self.start}' if self.start else ''})"


class MultiDiscrete:
    """Arrays of integers, in which entry i is one of the `nvec[i]` from `start[i]` on.

    Args:
        nvec: The number of options of each entry.
        start: The first option of each, or of all.

    Examples:
        >>> evosweep.MultiDiscrete([3, 2])  # a choice among three options, and one between two
        MultiDiscrete([3, 2])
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

    Args:
        shape: The number of entries, or their shape.

    Examples:
        >>> evosweep.MultiBinary(4)  # four switches
        MultiBinary((4,))
    """

    start = 0

    def __init__(self, shape: int | tuple[int, ...]) -> None:
        self.shape: tuple[int, ...] = tuple(np.ravel(shape).tolist())

    def __repr__(self) -> str:
        return f"MultiBinary({self.shape})"


class Box:
    """Arrays of one shape, between bounds that may be infinite.

    Args:
        low: The least value of each entry, or of all.
        high: The greatest.
        shape: That of the arrays. By default that of the bounds.
        dtype: With integers or `bool`, actions are whole numbers.

    Attributes:
        exact_bounds: Both bounds as float64. `low` and `high` are float32, as networks are.

    Examples:
        >>> evosweep.Box(-1, 1, (3,))
        Box(-1, 1, (3,))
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
        observation_space: A space, or a dictionary or tuple of spaces.
        action_space: Likewise.
        max_steps: Episodes are truncated after this many steps, whatever `step` says.
        render: `state -> image`, as RGB bytes of shape `[height, width, 3]`. It is never traced.
        open_ended: Whether `max_steps` is no part of the task, but a cap that it is an error to
            reach in scoring.

    Examples:
        Walk along a line to 0:

        >>> def reset(key):
        ...     x = jax.random.uniform(key, (1,), minval=-1, maxval=1)
        ...     return x, x
        >>> def step(key, x, action):
        ...     x = x + 0.1 * action
        ...     return x, evosweep.Step(x, reward=-abs(x[0]), terminated=abs(x[0]) < 0.05)
        >>> places, pushes = evosweep.Box(-3, 3, (1,)), evosweep.Box(-1, 1, (1,))
        >>> env = evosweep.Env(reset, step, places, pushes, max_steps=20)
    """

    reset: Callable[[Any], tuple[Any, Any]]
    step: Callable[[Any, Any, Any], tuple[Any, "Step"]]
    observation_space: Space
    action_space: Space
    max_steps: int
    render: Callable[[Any], ArrayLike] | None = None
    open_ended: bool = field(default=False, kw_only=True)


def declared_limits(
    holders: Iterable[Any], names: Iterable[str] = LIMIT_NAMES + VAGUE_LIMIT_NAMES
) -> dict[str, int]:
    """The limits among some objects' attributes or dictionaries' entries, the plainest first."""
    holders, found = list(holders), dict[str, int]()
    for name in names:
        for holder in holders:
            value = holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
            if _is_count(value, may_be_float=name not in VAGUE_LIMIT_NAMES):
                found.setdefault(name, int(value))  # type: ignore[arg-type]
    return found


def _is_count(value: Any, may_be_float: bool) -> bool:
    if getattr(value, "shape", None) == ():
        value = value.item()
    kind = numbers.Real if may_be_float else numbers.Integral
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    return is_number and 0 < value < 2**31 - 1 and value % 1 == 0
