"""What the loop needs of a population, wherever its members are kept, and what the host keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from evosweep.core.keys import Purpose
from evosweep.core.learner import Episodes, Metric
from evosweep.core.ranking import merit
from evosweep.core.scheduler import Decision, SchedulerState
from evosweep.record import layout

State = Any
"""All members, in whatever form the population keeps them. The loop only passes it on."""

Values = Mapping[str, np.ndarray]
"""Each hyperparameter's value for every member."""

Weights = Any
"""One policy as `policy/` stores it: its arrays by name, or what a trainer has saved."""


class Outcome(NamedTuple):
    """What a generation gave. Every leaf has a leading axis of members."""

    episodes: Episodes  # of each member's fittest policy
    policy_index: Any
    scoring_steps: Any  # the lengths of all its policies' episodes
    metrics: dict[str, Metric]
    failures: Sequence[str | None] | None = None  # tracebacks, where members can fail one by one
    played: Any = None  # how many of the episodes count, on the way from the devices
    simulator_seconds: float | None = None  # in its own code, summed over the workers
    blocks: int | None = None  # how often it trained, where that can differ


class DamagedCheckpoint(Exception):
    """A checkpoint's content is wrong, so reading it again will not help."""


class IncompatibleCheckpoint(Exception):
    """Another run's members are not of the kind that this population has."""


class Population(Protocol):
    """Whatever is random in a call follows from the run's seed and the call's arguments."""

    @property
    def description(self) -> Mapping[str, Any]:
        """What to save beside a policy's weights so that they can act again."""

    def initialize(
        self, restored: State | None, generation: int, size: int, hp: Values
    ) -> tuple[State, int]:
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
        blocks: range | None = None,
    ) -> tuple[State, Outcome]:
        """Every member takes its parent's state, trains and is scored. `state` is used up.

        There is then a member for each of `parent`. Scoring may end early, unless a fitness would
        exceed `to_beat`. Each trains for `steps_per_generation`, or else that long for each of the
        `blocks`, which are numbered through the run.
        """

    def policy(self, state: State, member: int, policy_index: int) -> Weights:
        """One member's policy, which lasts until `state` is used up."""

    def score(self, weights: Weights, episodes: int, purpose: Purpose, index: int) -> Episodes:
        """A policy's score. Policies play the same episodes if the other arguments are the same."""

    def save(self, folder: Path, state: State, progress: Mapping[str, Any]) -> None:
        """Makes the folder, whole or not at all. The progress is JSON, to be given back."""

    def restore(self, folder: Path) -> tuple[State, dict[str, Any]]:
        """The inverse of `save`. Raises `DamagedCheckpoint` only for wrong content."""

    def take_over(
        self, folder: Path, hp: Values, with_pool: bool
    ) -> tuple[State, dict[str, Any], int]:
        """Like `restore`, for a run with other settings, whose episodes under way are left behind.

        Args:
            hp: Some member's values.

        Returns:
            Also the environment steps that a new pool took.
        """

    def close(self) -> None:
        """Ends the processes and deletes the files that it has kept beside the run."""


# The host's side of a run's state. With the population's it is all that a resume needs.


@dataclass(frozen=True)
class Progress:
    """Where a run stands after `generation`.

    Attributes:
        ids: The members' numbers in the record. All else here counts their rows from 0.
        points: What the members trained with in that generation.
        fitness: What they scored.
        policy_index: Which of its policies each one scored with.
        decision: What they start the next one with. It has not been applied yet.
        scoring_steps: How many of `env_steps` were taken in fitness episodes.
        levels: Those that they have earned by success, or from which a fork's schedule sets out.
        violation: By how much they broke the constraints, if there are any.
    """

    generation: int
    env_steps: int
    ids: np.ndarray
    points: np.ndarray
    fitness: np.ndarray
    policy_index: np.ndarray
    decision: Decision
    scheduler_state: SchedulerState
    scoring_steps: int = 0
    ended_by_callback: bool = False
    levels: dict[str, np.ndarray] = field(default_factory=dict)
    violation: np.ndarray | None = None

    @property
    def merit(self) -> np.ndarray:
        """What the members are ranked by."""
        return np.asarray(merit(self.fitness, self.violation))

    @property
    def is_lost(self) -> bool:
        """Whether the generation left no member with a finite fitness."""
        return self.generation > 0 and not np.isfinite(self.fitness).any()

    def to_json(self) -> dict[str, Any]:
        arrays = {x: getattr(self, x) for x in ("ids", "points", "fitness", "policy_index")}
        arrays |= {} if self.violation is None else {"violation": self.violation}
        decided = self.decision._asdict()
        return {
            "format_version": layout.FORMAT_VERSION,
            "generation": self.generation,
            "env_steps": self.env_steps,
            "members": _to_lists(arrays),
            "reason": decided.pop("reason"),
            "decision": _to_lists(decided),
            "scheduler": _to_lists(self.scheduler_state),
            "ended_by_callback": self.ended_by_callback,
            **({"levels": _to_lists(self.levels)} if self.levels else {}),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Progress":
        members = _to_arrays(stored["members"])
        return cls(
            generation=stored["generation"],
            env_steps=stored["env_steps"],
            ids=members["ids"],
            points=members["points"],
            fitness=members["fitness"],
            policy_index=members["policy_index"],
            decision=Decision(**_to_arrays(stored["decision"]), reason=stored["reason"]),
            scheduler_state=_to_arrays(stored["scheduler"]),
            ended_by_callback=stored["ended_by_callback"],
            levels=_to_arrays(stored.get("levels", {})),
            violation=members.get("violation"),
        )


def _to_lists(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    return {
        name: {"dtype": array.dtype.name, "shape": array.shape, "values": array.tolist()}
        for name, array in arrays.items()
    }


def _to_arrays(stored: dict[str, Any]) -> dict[str, np.ndarray]:
    arrays = {name: np.array(entry["values"], entry["dtype"]) for name, entry in stored.items()}
    # Nested lists lose the shape of an empty array.
    return {name: x.reshape(stored[name]["shape"]) for name, x in arrays.items()}
