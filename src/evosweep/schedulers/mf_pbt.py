"""Multiple-frequencies PBT (Doulazmi et al. 2025).

Sub-populations evolve at different periods. A slow one gives values that pay off late the time to
do so, and takes a faster one's weights without its short-sighted hyperparameters.
"""

from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field, field_validator

from evosweep.core.errors import InputError
from evosweep.core.ranking import best_first, comparable
from evosweep.core.scheduler import Decision, Scheduler, SchedulerState, draw_uniformly
from evosweep.core.settings import Count, Number
from evosweep.core.space import Space, perturb
from evosweep.schedulers import SchedulerConfig


class Config(SchedulerConfig):
    periods: Annotated[tuple[Count, ...], Field(min_length=1)]
    multipliers: Annotated[tuple[Annotated[Number, Field(gt=0)], ...], Field(min_length=1)]

    @field_validator("periods")
    @classmethod
    def _check_order(cls, periods: tuple[int, ...]) -> tuple[int, ...]:
        if list(periods) != sorted(set(periods)):
            raise ValueError("expected each period to be longer than the one before")
        return periods


def build(config: Config, space: Space, population: int) -> Scheduler:
    if population % (4 * len(config.periods)):
        raise InputError(
            f"population: scheduler.periods={list(config.periods)} needs a multiple of "
            f"{4 * len(config.periods)}, four quarters for each period, got {population}."
        )
    period_of = np.repeat(config.periods, population // len(config.periods))

    def update(
        rng: np.random.Generator,
        state: SchedulerState,
        points: np.ndarray,
        fitness: np.ndarray,
        generation: int,
    ) -> tuple[SchedulerState, Decision]:
        decision, order, finite = (
            Decision.unchanged(points),
            best_first(fitness),
            np.isfinite(fitness),
        )
        for period in (period for period in config.periods if generation % period == 0):
            inside = period_of[order] == period
            first, _, third, last = order[inside].reshape(4, -1)

            if finite[first[0]]:
                parents = np.resize(first[finite[first]], len(last))
                factors = rng.choice(config.multipliers, size=(len(last), len(space)))
                explored = perturb(space, points[parents], factors)
                decision = decision.inherit(last, parents, explored)

            for member, migrant in _migrations(third, order[~inside], comparable(fitness)):
                keeps_values = period_of[migrant] > period or not finite[first[0]]
                source = migrant if keeps_values else first[0]
                decision.parent[member], decision.hp_parent[member] = migrant, source
                decision.points[member] = points[source]
        return state, decision

    return Scheduler(space, partial(draw_uniformly, space), update)


def _migrations(
    members: np.ndarray, outsiders: np.ndarray, fitness: np.ndarray
) -> list[tuple[int, int]]:
    """Each member that the best outsider still unused beats, with that outsider."""
    pairs: list[tuple[int, int]] = []
    for member in members if len(outsiders) else ():
        if fitness[head := outsiders[len(pairs)]] > fitness[member]:
            pairs.append((member, head))
    return pairs
