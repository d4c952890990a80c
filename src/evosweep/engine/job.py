"""A validated run, ready to train."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from evosweep.core.learner import Learner
from evosweep.core.plan import Plan, Standing
from evosweep.core.scheduler import Scheduler, follows_budget
from evosweep.core.space import decode
from evosweep.engine import compiler
from evosweep.engine.devices import Layout, numerics
from evosweep.engine.hosted.pool import Placement
from evosweep.engine.population import Population
from evosweep.record.identity import NOTHING_TO_COMPARE, Code, Comparison
from evosweep.rl.task import Task

_AT_THE_START = Standing()


@dataclass(frozen=True)
class Job:
    """All that the loop needs, and nothing that has been compiled or written yet.

    Attributes:
        config: The resolved config as plain data, for the record.
        plan: The same config, as far as the loop reads it.
        constants: The value of each hyperparameter outside the scheduler's space.
        layout: The members' devices, or the places of a trainer's workers.
        first_size: How many members the scheduler is asked to start with.
        comparison: Of its code with that of the run which it continues.
        league: The task, if it is a game between rivals.
    """

    path: Path
    name: str
    fingerprint: str
    config: Mapping[str, Any]
    plan: Plan
    learner: Learner | None  # none for a user's trainer
    population: Population
    scheduler: Scheduler
    constants: Mapping[str, Any]
    layout: Layout | Placement
    first_size: int
    code: Code = field(default_factory=Code)
    comparison: Comparison = NOTHING_TO_COMPARE
    league: Task | None = None

    @property
    def abstract_state(self) -> Any:
        return self.population.abstract_state  # type: ignore[attr-defined]

    @property
    def follows_budget(self) -> bool:
        return follows_budget(self.config)

    @property
    def fewest_members(self) -> int:
        may_shrink = self.follows_budget or self.config["scheduler"]["name"] == "custom"
        return 1 if may_shrink else self.plan.population

    def blocks(self, before: Standing, size: int) -> range | None:
        """However many members there are, together they train at most what `population` would."""
        count = self.plan.population // size if self.follows_budget else 1
        # A fork may have more blocks than generations behind it, whatever its own scheduler.
        is_counted = self.follows_budget or before.blocks != before.generation
        return range(before.blocks + 1, before.blocks + 1 + count) if is_counted else None

    def numerics(self) -> dict[str, Any]:
        return numerics() | compiler.describe(
            self.layout.describe()["platform"], self.plan.numerics
        )

    def hyperparameters(
        self, points: np.ndarray, before: Standing = _AT_THE_START
    ) -> dict[str, np.ndarray]:
        """Each member's values in the generation that follows `before`, in natural units."""
        constants = {name: np.full(len(points), value) for name, value in self.constants.items()}
        values = constants | decode(self.scheduler.space, points)
        for name in self.plan.scaled:
            values[name] = values[name] * self.plan.factor(name, before)
        return dict(sorted(values.items()))
