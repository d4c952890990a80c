"""Competitive swarm (Cheng and Jin 2015): members meet in pairs, and each loser moves."""

import numpy as np

from evosweep.core.ranking import best_first
from evosweep.core.scheduler import Decision, Scheduler, SchedulerState, draw_uniformly
from evosweep.core.space import Space
from evosweep.schedulers import SchedulerConfig


class Config(SchedulerConfig):
    pass


def build(config: Config, space: Space, population: int) -> Scheduler:
    def init(rng: np.random.Generator, size: int) -> tuple[SchedulerState, np.ndarray]:
        _, points = draw_uniformly(space, rng, size)
        return {"velocity": np.zeros_like(points)}, points

    return Scheduler(space, init, _update)


def _update(
    rng: np.random.Generator,
    state: SchedulerState,
    points: np.ndarray,
    fitness: np.ndarray,
    generation: int,
) -> tuple[SchedulerState, Decision]:
    """v ← r₁·v + r₂·(winner - loser), and loser ← clip(loser + v)."""
    winners, losers = _compete(rng, fitness)
    inertia, pull = rng.uniform(size=(2, *points[losers].shape))
    velocity = state["velocity"].copy()
    velocity[losers] = inertia * velocity[losers] + pull * (points[winners] - points[losers])
    moved = np.clip(points[losers] + velocity[losers], 0, 1)
    return {"velocity": velocity}, Decision.unchanged(points).inherit(losers, winners, moved)


def _compete(rng: np.random.Generator, fitness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Winners and losers. An odd member sits out, and so does a pair in which both diverged."""
    pairs = rng.permutation(len(fitness))[: len(fitness) // 2 * 2].reshape(-1, 2)
    winners, losers = np.take_along_axis(pairs, best_first(fitness[pairs]), axis=1).T
    finite = np.isfinite(fitness[winners])
    return winners[finite], losers[finite]
