"""Successive halving for a population of fixed size: the best members go on, each with a team.

The members of a team take turns at training one state. So a generation takes as many steps as
before, and each of the remaining lines gets `size` times as many of them.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from evosweep.core.ranking import best
from evosweep.core.scheduler import (
    IN_TEAMS,
    Decision,
    Scheduler,
    SchedulerState,
    Update,
    first_points,
)

Found = Callable[[SchedulerState, np.ndarray], tuple[SchedulerState, np.ndarray]]
"""`(state, scores) -> state, members`: who founds a team, and the state that goes on among them."""


def in_teams(alone: Scheduler, among: Scheduler, found: Found, size: int, after: int) -> Scheduler:
    """For `after` generations `alone` only watches. Then `among` decides among the teams."""

    def update(
        decide: Update,
        rng: np.random.Generator,
        state: SchedulerState,
        points: np.ndarray,
        scores: np.ndarray,
        generation: int,
    ) -> tuple[SchedulerState, Decision]:
        if state[IN_TEAMS]:
            members, team_scores = _standing(scores.reshape(-1, size, scores.shape[1]))
            state, decision = decide(rng, state, points[members], team_scores, generation)
        else:
            state, decision = alone.warm_up(rng, state, points, scores, generation)
            if generation < after:
                return state | {IN_TEAMS: np.array(False)}, decision
            state, members = found(state, scores)
            decision = Decision.unchanged(points[members])
        by_team = members[decision.parent], members[decision.hp_parent], decision.points
        by_member = Decision(*(np.repeat(x, size, axis=0) for x in by_team))
        return state | {IN_TEAMS: np.array(True)}, by_member

    def init(rng: np.random.Generator, members: int) -> tuple[SchedulerState, np.ndarray]:
        state, points = first_points(alone, rng, members)
        return state | {IN_TEAMS: np.array(False)}, points

    warm_up = partial(update, among.warm_up)
    return Scheduler(alone.space, init, partial(update, among.update), warm_up, True, size)


def _standing(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From scores by team, turn and episode: each team's fittest member, and the team's scores.

    The fittest was partly lucky, so a team is judged by the mean of its later turns.
    """
    teams, size, _ = scores.shape
    scores = np.where(np.isfinite(scores), scores, np.nan)
    turns = np.array([best(fitness) for fitness in scores.mean(2)])
    later, fittest = scores[:, size // 2 :].mean(1), scores[np.arange(teams), turns]
    has_diverged = np.isnan(later).any(1, keepdims=True)
    return np.arange(teams) * size + turns, np.where(has_diverged, fittest, later)
