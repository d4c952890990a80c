"""What the loop needs of a population, wherever its members are kept."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from evosweep.core.keys import Purpose
from evosweep.core.learner import Episodes, Metric

State = Any
"""All members, in whatever form the population keeps them. The loop only passes it on."""

Values = Mapping[str, np.ndarray]
"""Each hyperparameter's value for every member."""

Weights = Any
"""One policy as `policy/` stores it: its arrays by name, or what a trainer has saved."""


class Outcome(NamedTuple):
    """What a generation gave. Every leaf has a leading axis of members."""

    episodes: Episodes  # of each member's fittest contender
    contender: Any
    scoring_steps: Any  # the lengths of all its contenders' episodes
    metrics: dict[str, Metric]
    failures: Sequence[str | None] | None = None  # tracebacks, where members can fail one by one
    played: Any = None  # how many of the episodes count, on the way from the devices
    simulator_seconds: float | None = None  # in its own code, summed over the workers


class DamagedCheckpoint(Exception):
    """A checkpoint's content is wrong, so reading it again will not help."""


class Population(Protocol):
    """Whatever is random in a call follows from the run's seed and the call's arguments."""

    @property
    def description(self) -> Mapping[str, Any]:
        """What to save beside a policy's weights so that they can act again."""

    def initialize(self, restored: State | None, generation: int, hp: Values) -> tuple[State, int]:
        """Makes what a checkpoint did not give, and counts the environment steps of that."""

    def is_whole(self, restored: State) -> bool:
        """Whether a restored state goes on exactly, with nothing left to initialize."""

    def repeats_itself(self, restored: State | None) -> bool:
        """Whether what lies outside the state, such as a simulator, was seen to do as it did."""

    def advance(
        self,
        state: State,
        generation: int,
        parent: np.ndarray,
        hp: Values,
        to_beat: float,
        in_teams: bool = False,
    ) -> tuple[State, Outcome]:
        """Every member takes its parent's state, trains and is scored. `state` is used up.

        Scoring may end early, unless a fitness would exceed `to_beat`. If `in_teams`, all but a
        team's first member then take the state that the one before them has just trained.
        """

    def policy(self, state: State, member: int, contender: int) -> Weights:
        """One member's policy, which lasts until `state` is used up."""

    def score(self, weights: Weights, episodes: int, purpose: Purpose, index: int) -> Episodes:
        """A policy's score. Policies play the same episodes if the other arguments are the same."""

    def save(self, folder: Path, state: State, progress: Mapping[str, Any]) -> None:
        """Makes the folder, whole or not at all. The progress is JSON, to be given back."""

    def restore(self, folder: Path) -> tuple[State, dict[str, Any]]:
        """The inverse of `save`. Raises `DamagedCheckpoint` only for wrong content."""

    def close(self) -> None:
        """Ends the processes and deletes the files that it has kept beside the run."""
