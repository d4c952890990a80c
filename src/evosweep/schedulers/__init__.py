"""One module per scheduler, found by the config's `scheduler.name`.

A module defines `Config`, a subclass of `SchedulerConfig`, and
`build(config, space, population) -> Scheduler`, which raises `InputError` if they do not fit.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from evosweep.core.scheduler import Decision, SchedulerState
from evosweep.core.settings import Hyperparameter, Settings
from evosweep.core.space import Space


class SchedulerConfig(Settings):
    name: str

    searches: ClassVar[bool] = True
    """Whether the scheduler uses the config's `space`."""

    @classmethod
    def complete(cls, config: dict[str, Any]) -> dict[str, Any]:
        """Fills in what this scheduler knows of the whole config, before any of it is validated."""
        return config

    def for_learner(
        self, known: Mapping[str, Hyperparameter], fixed: Mapping[str, float]
    ) -> tuple[Self, list[str]]:
        """These settings for a learner's hyperparameters, some of them fixed, and any notes."""
        return self, []


def draw_uniformly(
    space: Space, rng: np.random.Generator, population: int
) -> tuple[SchedulerState, np.ndarray]:
    """The `init` of a scheduler without state. With one seed, all start from the same points."""
    return {}, rng.uniform(size=(population, len(space)))


def inherit(
    decision: Decision, members: np.ndarray, parents: np.ndarray, points: np.ndarray
) -> Decision:
    """The decision in which these members also take their parents' state, at new points."""
    changed = Decision(*(array.copy() for array in decision))
    changed.parent[members] = changed.hp_parent[members] = parents
    changed.points[members] = points
    return changed
