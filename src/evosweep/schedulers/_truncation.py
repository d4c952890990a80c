"""Truncation selection: the worst members take the place of random ones of the best."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from evosweep.core.ranking import best_first
from evosweep.core.settings import Number
from evosweep.schedulers import SchedulerConfig


class TruncationConfig(SchedulerConfig):
    replace_fraction: Annotated[Number, Field(gt=0, lt=1)]
    parent_fraction: Annotated[Number, Field(gt=0, lt=1)]

    @model_validator(mode="after")
    def _check_overlap(self) -> Self:
        if self.replace_fraction + self.parent_fraction > 1:
            raise ValueError(
                "scheduler.replace_fraction and scheduler.parent_fraction must not add up to more "
                "than 1"
            )
        return self


def truncate(
    rng: np.random.Generator, fitness: np.ndarray, config: TruncationConfig
) -> tuple[np.ndarray, np.ndarray]:
    """The members to replace and a parent for each. Every member that diverged is replaced."""
    size, order = len(fitness), best_first(fitness)
    finite = int(np.isfinite(fitness).sum())
    parents = min(_at_least_one(config.parent_fraction, size), finite)
    kept = max(min(size - _at_least_one(config.replace_fraction, size), finite), parents)
    replaced = np.sort(order[kept:])
    return replaced, rng.choice(order[:parents], size=len(replaced))


def _at_least_one(fraction: float, size: int) -> int:
    return max(1, int(round(fraction * size, 9)))  # rounded first, as 0.29 * 100 is just below 29
