"""A validated run, ready to train."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from evosweep.core.learner import Learner
from evosweep.core.plan import Plan
from evosweep.core.scheduler import Scheduler
from evosweep.core.space import decode
from evosweep.engine.devices import Layout
from evosweep.engine.population import Population, PopulationState


@dataclass(frozen=True)
class Job:
    """All that the loop needs, and nothing that has been compiled or written yet.

    Attributes:
        config: The resolved config, for the record.
        constants: The value of each hyperparameter outside the scheduler's space.
    """

    path: Path
    name: str
    fingerprint: str
    config: Mapping[str, Any]
    plan: Plan
    learner: Learner
    scheduler: Scheduler
    constants: Mapping[str, float]
    layout: Layout

    @cached_property
    def population(self) -> Population:
        return Population(self.learner, self.plan, self.layout.mesh())

    @cached_property
    def abstract_state(self) -> PopulationState:
        points = np.zeros((self.plan.population, len(self.scheduler.space)))
        return self.population.abstract_state(as_float32(self.hyperparameters(points)))

    def hyperparameters(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Every hyperparameter's value for each member, in natural units."""
        constants = {name: np.full(len(points), value) for name, value in self.constants.items()}
        return dict(sorted((constants | decode(self.scheduler.space, points)).items()))


def as_float32(hyperparameters: Mapping[str, np.ndarray]) -> dict[str, Any]:
    return {name: values.astype(np.float32) for name, values in hyperparameters.items()}
