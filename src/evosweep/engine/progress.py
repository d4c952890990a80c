"""The host's side of a run's state. With the population's state it is all that a resume needs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evosweep.core.scheduler import Decision, SchedulerState


@dataclass(frozen=True)
class Progress:
    """Where a run stands after `generation`.

    Attributes:
        points: What the members trained with in that generation.
        fitness: What they scored.
        contender: Which of its policies each one scored with.
        decision: What they start the next one with. It has not been applied yet.
        scoring_steps: How many of `env_steps` were taken in fitness episodes.
    """

    generation: int
    env_steps: int
    points: np.ndarray
    fitness: np.ndarray
    contender: np.ndarray
    decision: Decision
    scheduler_state: SchedulerState
    scoring_steps: int = 0
    ended_by_callback: bool = False

    @property
    def is_lost(self) -> bool:
        """Whether the generation left no member with a finite fitness."""
        return self.generation > 0 and not np.isfinite(self.fitness).any()

    def to_json(self) -> dict[str, Any]:
        arrays = {"points": self.points, "fitness": self.fitness, "contender": self.contender}
        return {
            "generation": self.generation,
            "env_steps": self.env_steps,
            "members": _to_lists(arrays),
            "decision": _to_lists(self.decision._asdict()),
            "scheduler": _to_lists(self.scheduler_state),
            "ended_by_callback": self.ended_by_callback,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Progress":
        members = _to_arrays(stored["members"])
        return cls(
            generation=stored["generation"],
            env_steps=stored["env_steps"],
            points=members["points"],
            fitness=members["fitness"],
            contender=members["contender"],
            decision=Decision(**_to_arrays(stored["decision"])),
            scheduler_state=_to_arrays(stored["scheduler"]),
            ended_by_callback=stored.get("ended_by_callback", False),
        )


def _to_lists(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    return {
        name: {"dtype": array.dtype.name, "shape": array.shape, "values": array.tolist()}
        for name, array in arrays.items()
    }


def _to_arrays(stored: dict[str, Any]) -> dict[str, np.ndarray]:
    arrays = {name: np.array(entry["values"], entry["dtype"]) for name, entry in stored.items()}
    # Nested lists lose the shape of an empty array.
    return {name: x.reshape(stored[name].get("shape", x.shape)) for name, x in arrays.items()}
