"""Population-based training (Jaderberg et al. 2017).

By truncation selection, the worst members take the place of random ones of the best. They then
perturb the values that they have inherited, or draw them anew.
"""

from functools import partial
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from evosweep.core.errors import InputError, suggest
from evosweep.core.ranking import best_first
from evosweep.core.scheduler import Decision, Scheduler, SchedulerState, draw_uniformly
from evosweep.core.settings import Fraction, Number
from evosweep.core.space import Space, perturb
from evosweep.schedulers import SchedulerConfig

Factor = Annotated[Fraction, Field(lt=1)]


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


class Config(TruncationConfig):
    perturb_factor: Factor
    perturb_factors: dict[str, Factor]  # by name, in place of `perturb_factor`
    resample_probability: Fraction


def build(config: Config, space: Space, population: int) -> Scheduler:
    for name in config.perturb_factors:
        if name not in space:
            hint = suggest(name, space)
            raise InputError(f"scheduler.perturb_factors.{name}: this is not searched. {hint}")
    reach = np.array([config.perturb_factors.get(name, config.perturb_factor) for name in space])

    def update(
        rng: np.random.Generator,
        state: SchedulerState,
        points: np.ndarray,
        fitness: np.ndarray,
        generation: int,
    ) -> tuple[SchedulerState, Decision]:
        replaced, parents = truncate(rng, fitness, config)
        shape = (len(replaced), len(space))
        perturbed = perturb(space, points[parents], 1 + reach * rng.uniform(-1, 1, shape))
        resample = rng.uniform(size=shape) < config.resample_probability
        explored = np.where(resample, rng.uniform(size=shape), perturbed)
        return state, Decision.unchanged(points).inherit(replaced, parents, explored)

    return Scheduler(space, partial(draw_uniformly, space), update)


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
