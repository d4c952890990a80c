"""Environments that are not JAX, behind the same pure functions as those that are.

An episode's state is its seed and its actions so far, from which a simulator can be brought to
where the episode stands. The instances of the simulator are only a cache: a state also holds a
handle for the instance that stands there already, and the episode is replayed only if that is gone.
So clones, checkpoints and a limit on instances need nothing from the learners.

    simulator   the functions that learners trace
    requests    their calls to the host, which keeps the actions so far
    callback    how compiled code makes such a call
    pool        routes a batch of episodes to the workers, which `source` starts
    cache       in each worker: which instance stands where
    instances   in each worker: those of Gymnasium or EnvPool, with `wrappers`, `resets` and `rows`
    parameters  in each worker: giving an instance the values of an episode
    table       in each worker: a game of PettingZoo's, as a Gymnasium environment
    apart       instead, a process for each instance, if they share state
    probe       the trial that finds out what a simulator is like

What runs in a worker imports no JAX.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from evosweep.core.env import Space
from evosweep.core.variation import OWN_VALUES, Parameters

WRAPPER = "TimeLimit"
"""Among a simulator's `limits`, the one that its suite enforces."""

SEATS, REWARDS, TO_MOVE = "seats", "rewards", "to_move"
"""The parts of a game's observation."""


class Stepped(NamedTuple):
    """Each array has a row for each instance that took a step."""

    obs: np.ndarray
    outcome: np.ndarray  # the reward, and as 0 or 1 whether it terminated and was truncated
    metrics: Mapping[str, np.ndarray]


class Beginning(NamedTuple):
    """An episode's seed, and the numbers among its instance's attributes right after the reset."""

    seed: int
    numbers: Mapping[str, str]
    parameters: Parameters = OWN_VALUES


class Instances(Protocol):
    """Numbered instances of one simulator. Observations and actions are flat, as in `rows`.

    Attributes:
        left_out: The wrappers that were taken out, because they keep running statistics.
        game: The name that it gives itself, if it has several seats.
        seconds: The time spent in its own `reset` and `step`.
    """

    observation_space: Space
    action_space: Space
    left_out: tuple[str, ...]
    can_render: bool
    game: str | None
    seconds: float

    def __len__(self) -> int: ...

    def add(self, count: int, seed: int) -> None:
        """The seed is for a simulator that takes one only when it is made."""

    def parameters(self) -> Parameters:
        """Those of the simulator's own that can vary, as it is made."""

    def reset(
        self, indices: Sequence[int], seeds: Sequence[int], parameters: Sequence[Parameters] = ()
    ) -> np.ndarray:
        """Each episode may have its own values of some parameters."""

    def step(self, indices: Sequence[int], actions: np.ndarray) -> Stepped: ...

    def limits(self, index: int) -> Mapping[str, int]:
        """What looks like a time limit, by its name, the plainest first."""

    def attributes(self, index: int) -> str:
        """A hash of what can be seen of an instance's state."""

    def beginning(self, index: int) -> Beginning:
        """That of an instance's latest episode."""

    def memory(self) -> int:
        """That of the processes which hold them, in bytes."""

    def render(self, index: int) -> Any: ...

    def close(self) -> None: ...


MakeInstances = Callable[[], Instances]
