"""Population-based bandits (Parker-Holder et al. 2020).

Members inherit as in PBT. A Gaussian process of the gain in fitness chooses their new points.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from evosweep.core.scheduler import Decision, Scheduler, SchedulerState, draw_uniformly
from evosweep.core.settings import Count
from evosweep.core.space import Choices, Space, WholeInterval
from evosweep.schedulers import _gaussian_process
from evosweep.schedulers._truncation import TruncationConfig, truncate

_PROPOSALS = 256
_RADII = (0.3, 0.1, 0.03, 0.01)
_MOST_PICKS = 64  # each pick refits to those before it, so the time grows steeply with them
_SPREAD = 0.03  # of a further clone around the pick that it shares


class Config(TruncationConfig):
    window: Annotated[Count, Field(ge=2, le=4096)]  # a fit takes time cubic in this
    window_generations: Count = 8


def build(config: Config, space: Space, population: int) -> Scheduler:
    def init(rng: np.random.Generator, size: int) -> tuple[SchedulerState, np.ndarray]:
        _, points = draw_uniformly(space, rng, size)
        # A row is (generation, fitness at its start, *point, gain). NaN is a row not yet filled.
        rows = np.full((config.window, len(space) + 3), np.nan)
        return {"rows": rows, "start": np.full(size, np.nan)}, points

    def observe(
        rng: np.random.Generator,
        state: SchedulerState,
        points: np.ndarray,
        fitness: np.ndarray,
        generation: int,
    ) -> tuple[SchedulerState, Decision]:
        known = np.isfinite(state["start"]) & np.isfinite(fitness)
        start, times = state["start"][known], np.full(known.sum(), generation)
        new = np.column_stack([times, start, _snap(space, points[known]), fitness[known] - start])
        quota = max(1, config.window // config.window_generations)
        if len(new) > quota:
            new = new[np.sort(rng.choice(len(new), quota, replace=False))]
        rows = np.concatenate([state["rows"], new])[-config.window :]
        return state | {"rows": rows, "start": fitness.copy()}, Decision.unchanged(points)

    def update(
        rng: np.random.Generator,
        state: SchedulerState,
        points: np.ndarray,
        fitness: np.ndarray,
        generation: int,
    ) -> tuple[SchedulerState, Decision]:
        state, decision = observe(rng, state, points, fitness, generation)
        replaced, parents = truncate(rng, fitness, config)
        rows = state["rows"][np.isfinite(state["rows"][:, 0])]
        # More threads are slower at this size, and their number would change the rounding.
        with threadpool_limits(1, "blas"):
            picks = _pick(rng, space, rows, generation + 1, fitness[parents])
        decision = decision.inherit(replaced, parents, picks)
        return state | {"start": fitness[decision.parent]}, decision

    return Scheduler(space, init, update, warm_up=observe)


def _pick(
    rng: np.random.Generator, space: Space, rows: np.ndarray, generation: int, starts: np.ndarray
) -> np.ndarray:
    """For each start fitness, the point with the highest upper bound on its gain."""
    if not (len(rows) and len(starts) and space):
        return rng.uniform(size=(len(starts), len(space)))
    if len(starts) > _MOST_PICKS:
        first, rest = np.split(starts, [_MOST_PICKS])
        picks = _pick(rng, space, rows, generation, first)
        return np.vstack([picks, _share(rng, space, picks, first, rest)])
    asked = np.column_stack([np.full(len(starts), generation), starts])
    contexts = _to_unit(np.concatenate([rows[:, :2], asked]))
    inputs, gains = np.hstack([contexts[: len(rows)], rows[:, 2:-1]]), rows[:, -1]
    targets = np.clip((gains - gains.mean()) / (gains.std() or 1), -2, 2)
    kernel = _gaussian_process.fit(inputs, targets)
    # Published implementations differ in this weight of the deviation.
    kappa = math.sqrt(0.2 + max(0, math.log(0.4 * len(rows))))

    def upper_bound(predict: Callable, context: np.ndarray, points: np.ndarray) -> np.ndarray:
        mean, deviation = predict(np.hstack([np.tile(context, (len(points), 1)), points]))
        return mean + kappa * deviation

    picked = inputs[:0]
    for context in contexts[len(rows) :]:
        predict = _gaussian_process.posterior(kernel, inputs, targets, pending=picked)
        point = _maximize(rng, space, partial(upper_bound, predict, context))
        picked = np.vstack([picked, [*context, *point]])
    return picked[:, 2:]


def _share(
    rng: np.random.Generator,
    space: Space,
    picks: np.ndarray,
    starts: np.ndarray,
    others: np.ndarray,
) -> np.ndarray:
    """Points for further clones, near the picks made for the same quantile of start fitness."""
    ranks = np.argsort(np.argsort(others, kind="stable"))
    shared = np.argsort(starts, kind="stable")[ranks * len(starts) // len(others)]
    return _snap(space, rng.normal(picks[shared], _SPREAD).clip(0, 1))


def _maximize(
    rng: np.random.Generator, space: Space, objective: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Samples the cube, then ever closer to the best point. Choices have no gradient to follow."""
    shape = (_PROPOSALS, len(space))
    proposals = _snap(space, rng.uniform(size=shape))
    for radius in _RADII:
        leader = proposals[objective(proposals).argmax()]
        proposals = _snap(space, np.vstack([leader, rng.normal(leader, radius, shape).clip(0, 1)]))
    return proposals[objective(proposals).argmax()]


def _snap(space: Space, points: np.ndarray) -> np.ndarray:
    """Gives all the points of one choice the same place, as they train alike."""
    snapped = points.copy()
    for i, dim in enumerate(space.values()):
        if isinstance(dim, Choices | WholeInterval):
            snapped[:, i] = dim.encode(dim.decode(points[:, i]))
    return snapped


def _to_unit(columns: np.ndarray) -> np.ndarray:
    spans = np.ptp(columns, axis=0)
    return (columns - columns.min(axis=0)) / np.where(spans > 0, spans, 1)
