"""Environments that are not JAX, behind the same pure functions as those that are.

An episode's state is its seed and its actions so far, from which a simulator can be brought to
where the episode stands. The instances of the simulator are only a cache: a state also holds a
ticket for the instance that stands there already, and the episode is replayed only if that is gone.
So clones, checkpoints and a limit on instances need nothing from the learners.

    simulator   the functions that learners trace
    pool        routes a batch of episodes to the workers
    bank        in each worker: which instance stands where
    instances   in each worker: those of Gymnasium, or in `envpools` of EnvPool

What runs in a worker imports no JAX.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from evosweep.core.env import Space


class Stepped(NamedTuple):
    """Each array has a row for each instance that took a step."""

    obs: np.ndarray
    outcome: np.ndarray  # the reward, and as 0 or 1 whether it terminated and was truncated
    metrics: Mapping[str, np.ndarray]


class Instances(Protocol):
    """Numbered instances of one simulator. Observations and actions are flat, as in `rows`.

    Attributes:
        time_limit: The number of steps after which it says that it truncates an episode.
        seconds: The time spent in its own `reset` and `step`.
    """

    observation_space: Space
    action_space: Space
    time_limit: int | None
    can_render: bool
    seconds: float

    def __len__(self) -> int: ...

    def add(self, count: int, seed: int) -> None:
        """The seed is for a simulator that takes one only when it is made."""

    def reset(self, indices: Sequence[int], seeds: Sequence[int]) -> np.ndarray: ...

    def step(self, indices: Sequence[int], actions: np.ndarray) -> Stepped: ...

    def render(self, index: int) -> Any: ...

    def close(self) -> None: ...


MakeInstances = Callable[[], Instances]
