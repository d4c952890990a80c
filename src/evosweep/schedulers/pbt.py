"""Population-based training (Jaderberg et al. 2017)."""

from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from evosweep.core.errors import InputError, suggest
from evosweep.core.scheduler import Decision, Scheduler, SchedulerState, draw_uniformly
from evosweep.core.settings import Fraction
from evosweep.core.space import Space, perturb
from evosweep.schedulers._truncation import TruncationConfig, truncate

Factor = Annotated[Fraction, Field(lt=1)]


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
