"""The rules that end a run, besides its number of generations."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from evosweep.core.ranking import comparable
from evosweep.core.settings import Count, LargeCount, Number, Settings

GENERATIONS, CALLBACK = "generations", "callback"
"""The other two things that end a run, as its summary names them."""


BUDGETS = ("env_steps", "seconds")
"""The rules that give a run its length, as `generations` does."""


class StopRules(Settings):
    fitness: Number | None = None
    env_steps: LargeCount | None = None
    seconds: Annotated[Number, Field(gt=0)] | None = None
    patience: Count | None = None  # generations without a new best fitness


class Standing(NamedTuple):
    """How far a run has come. It follows from the record, so a resumed run has the same."""

    generation: int = 0
    env_steps: int = 0
    seconds: float = 0.0
    best_fitness: float = -math.inf
    best_generation: int = 0
    first_seconds: float = 0.0  # until the end of the first generation, which compiles

    def after(self, env_steps: int, seconds: float, fitness: np.ndarray) -> "Standing":
        """One generation later. The steps and seconds are the run's totals."""
        generation, fittest = self.generation + 1, float(comparable(fitness).max())
        best = self.best_fitness, self.best_generation
        if fittest > self.best_fitness:
            best = fittest, generation
        first_seconds = self.first_seconds if self.generation else seconds
        return Standing(generation, env_steps, seconds, *best, first_seconds)


def rule_met(rules: StopRules, standing: Standing) -> str | None:
    """The key of the first rule that is met, such as `stop.fitness`."""
    reached = {
        "fitness": standing.best_fitness,
        "env_steps": standing.env_steps,
        "seconds": standing.seconds,
        "patience": standing.generation - standing.best_generation,
    }
    met = (name for name, limit in rules if limit is not None and reached[name] >= limit)
    return next((f"stop.{name}" for name in met), None)
