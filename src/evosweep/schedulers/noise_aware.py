"""PBT that acts only on differences which are larger than their noise.

The noise is how far members move against each other from one generation to the next. That takes in
the luck of the episodes, and also a policy's ups and downs, which more episodes would not remove.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from evosweep.core.ranking import best_first
from evosweep.core.scheduler import VIOLATION, Decision, Scheduler, SchedulerState, draw_uniformly
from evosweep.core.settings import Fraction, Number
from evosweep.core.space import Space
from evosweep.schedulers import SchedulerConfig

Multiple = Annotated[Number, Field(ge=0)]  # of the noise


class Config(SchedulerConfig):
    leader_fraction: Annotated[Fraction, Field(gt=0, lt=1)]
    protected_fraction: Annotated[Fraction, Field(lt=1)]
    graft_probability: Fraction  # of a crossover: a protected member's state, a leader's values
    gap: Multiple
    gain: Multiple
    step: Fraction


def build(config: Config, space: Space, population: int) -> Scheduler:
    protected = np.arange(population) < int(config.protected_fraction * population)

    def init(rng: np.random.Generator, size: int) -> tuple[SchedulerState, np.ndarray]:
        unknown = np.array(np.nan)
        state = {"last": np.full(size, np.nan), "variance": unknown, "untrained": unknown}
        return state, draw_uniformly(space, rng, size)[1]

    def update(
        rng: np.random.Generator,
        state: SchedulerState,
        points: np.ndarray,
        scores: np.ndarray,
        generation: int,
    ) -> tuple[SchedulerState, Decision]:
        violation = state.get(VIOLATION, np.zeros(population))
        state, decision = _observe(rng, state, points, scores, generation)
        fitness, noise = state["last"], _noise(state, scores)
        finite = np.isfinite(fitness)
        leaders = best_first(fitness)[: max(1, int(config.leader_fraction * population))]
        leaders = leaders[finite[leaders]]

        # Until something is learned, the fittest tend to be those that have changed the least.
        learned = leaders[fitness[leaders] - state["untrained"] > config.gain * noise]
        parents = rng.choice(learned if len(learned) else leaders, population)
        behind = (fitness[parents] - fitness > config.gap * noise) & (len(learned) > 0)
        behind |= violation > violation[parents]  # which is no matter of fitness, or of its noise
        heirs = np.flatnonzero(behind & ~protected | ~finite)

        moved = _reflect(rng.normal(points[parents[heirs]], config.step))
        decision = decision.inherit(heirs, parents[heirs], moved)
        # Values that pay off late hide good weights. The leaders' values bring those out.
        donors = np.flatnonzero(protected & finite)
        if donors.size:
            crossed = heirs[rng.uniform(size=len(heirs)) < config.graft_probability]
            decision.parent[crossed] = rng.choice(donors, len(crossed))
        return state | {"last": fitness[decision.parent]}, decision

    return Scheduler(space, init, update, warm_up=_observe, per_episode=True)


def _observe(
    rng: np.random.Generator,
    state: SchedulerState,
    points: np.ndarray,
    scores: np.ndarray,
    generation: int,
) -> tuple[SchedulerState, Decision]:
    """Notes each member's fitness, and a running mean of the variance of the members' changes."""
    fitness = np.where(np.isfinite(scores), scores, np.nan).mean(1)
    changes, variance = fitness - state["last"], state["variance"]
    known = np.isfinite(changes)
    if known.sum() > 1:
        variance = np.nanmean([variance, changes[known].var(ddof=1)])
    untrained = float(state["untrained"])
    if np.isnan(untrained):  # Keeping a constraint is a gain too, whatever fitness it costs.
        untrained = -np.inf if np.median(state.get(VIOLATION, 0)) > 0 else np.nanmedian(fitness)
    state = {"last": fitness, "variance": np.array(variance), "untrained": np.array(untrained)}
    return state, Decision.unchanged(points)


def _noise(state: SchedulerState, scores: np.ndarray) -> float:
    of_episodes = 2 * _episode_variance(scores[np.isfinite(state["last"])])
    return float(np.sqrt(np.fmax(state["variance"], of_episodes)))


def _episode_variance(scores: np.ndarray) -> float:
    """Of a member's mean, leaving out what an episode gives to all members alike."""
    members, episodes = scores.shape
    if min(members, episodes) == 1:
        return 0.0
    return float((scores - scores.mean(0)).var(1, ddof=1).sum() / (members - 1) / episodes)


def _reflect(points: np.ndarray) -> np.ndarray:
    """Into the unit cube. Clipping would pile the heirs up on its bounds."""
    return np.asarray(1 - np.abs(1 - points % 2))
