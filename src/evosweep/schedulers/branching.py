"""One member for as long as it improves, and a trial of others when it does not.

While a learner is limited by its steps, a population only divides them. So the *incumbent* starts
alone at the defaults, and costs nothing against a single run. Once its fitness levels off, or has
not begun to rise, steps are cheap and the values are the limit. It then branches: challengers take
values from all over the space. Successive halving leaves one member, the next incumbent. The
unchanged one, in row 0, stays until the last round.

Challengers take the weights of an incumbent that has learned something. Those of one that has not
may be a dead end, so they get new ones, and a longer trial in which to catch up.

Each of these parts earned its place when it was added, on 6 to 12 seeds of `benchmarks/search.py`
from 100 on:

| Part | Task | Without | With |
|---|---|--:|--:|
| no stall while noise may hide a gain | gymnax's Reacher, mean return | 34.2 | 36.7 |
| 16 scores before noise counts as no start | the same at the short budget | 21.9 | 25.2 |
| an early, long trial from new weights | MountainCarContinuous, runs of 12 that arrive | 7 | 12 |
| waiting while all tie | the sparse goal, mean | 0.18 | 0.50 |
| undivided updates, at 1.45 times the seconds | the sparse goal with SAC, mean | 0.31 | 0.51 |

A rollout that PPO's members share, with importance weights, did not: it won on MountainCar, lost on
Pendulum, and took a third more time.

Time is the share of the budget that is spent.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from evosweep.core.ranking import best_first
from evosweep.core.scheduler import (
    COST,
    NEW,
    SPENT,
    TRAINED,
    Decision,
    Scheduler,
    SchedulerState,
    stratified,
)
from evosweep.core.space import Space
from evosweep.schedulers import SchedulerConfig

TRIAL = 0.3  # how long one takes
LONG_TRIAL = 0.6  # and one from new weights, if there is time
LAST_CUT = 0.85  # by when a trial is to end, so that the winner has time alone
LAST_TRIAL = 0.55  # when the last may begin
FIRST_TRIAL = 0.2  # when the first may begin, or at half of that if the fitness stands still
SMALL_GAIN = 0.1  # of the whole gain so far, in the time of a trial
FLAT = 0.02  # of the range of all scores
MOST_MEMBERS = 8  # in a trial, unless more cost nothing
FEWEST_SCORES = 4  # from which a trend is told

LEVELLED = "the fitness had levelled off"
NOT_BEGUN = "the fitness had not begun to rise"
DIVERGED = "no fitness was finite"
FREE = "more members take no more time"


class Config(SchedulerConfig):
    pass


class State(NamedTuple):
    """What is kept from one generation to the next.

    Attributes:
        free: How many members cost no more than one.
        untrained: The first score.
        scored: The fitness of row 0 in every generation.
        times: Those of the generations since the last trial began or ended.
        fitness: For each of those, a row of the members that are left.
        rounds: When each remaining round of a trial ends.
        losses: For how many generations in a row no fitness has been finite.
    """

    free: np.ndarray
    untrained: np.ndarray
    scored: np.ndarray
    times: np.ndarray
    fitness: np.ndarray
    rounds: np.ndarray
    losses: np.ndarray


def build(config: Config, space: Space, population: int) -> Scheduler:
    def init(rng: np.random.Generator, free: int) -> tuple[SchedulerState, np.ndarray]:
        none = np.empty(0)
        state = State(np.array(free), np.array(np.nan), none, none, none, none, np.array(0))
        return _anew(state, free, 0, TRIAL)._asdict(), rng.uniform(size=(free, len(space)))

    def update(
        may_decide: bool,
        rng: np.random.Generator,
        given: SchedulerState,
        points: np.ndarray,
        fitness: np.ndarray,
        generation: int,
    ) -> tuple[SchedulerState, Decision]:
        # Training has many more episodes than scoring, and so shows a trend through their noise.
        # It cannot compare members, which explore in different ways.
        scores = given.get(TRAINED, fitness) if len(points) == 1 else fitness
        state = State(*(given[x] for x in State._fields))
        if not state.scored.size and np.isfinite(state.untrained):  # a fork, which knows its past
            state = state._replace(scored=state.untrained[None])
        state = _observed(state, float(given[SPENT]), scores)
        state = state._replace(
            scored=np.append(state.scored, fitness[0]),
            losses=np.array(0 if np.isfinite(fitness).any() else state.losses + 1),
        )
        size_for = partial(trial_size, int(state.free), population, float(given[COST]))
        decision = Decision.unchanged(points)
        # A single loss may be bad luck. After a third, new weights have not helped.
        if state.losses == (1 if state.losses == generation else 2) and population > 1:
            state, decision = _branch(rng, state, points, 0, size_for, DIVERGED)
        elif may_decide and space and not state.losses:
            state, decision = _decide(rng, state, points, size_for)
        return state._asdict(), decision

    return Scheduler(space, init, partial(update, True), warm_up=partial(update, False))


def trial_size(free: int, population: int, cost: float, length: float) -> int:
    """The most members that can each have a generation in the first round."""
    members = free
    while 2 * members <= min(population, MOST_MEMBERS):
        if members > 1 and 2 * members * cost > length / _rounds(2 * members, free):
            break
        members *= 2
    return members


def stall(times: np.ndarray, fitness: np.ndarray, untrained: float) -> str:
    """Why the incumbent should branch, if it should.

    A needless trial costs a learner much, and this is asked after every generation. So a member
    goes on for as long as its noise may hide a gain.
    """
    is_finite = np.isfinite(fitness)
    is_late = is_finite & (times >= (times[0] + times[-1]) / 2)
    has_trend = is_late.sum() >= FEWEST_SCORES and np.ptp(times[is_late])
    if not (has_trend and FIRST_TRIAL <= times[-1] <= LAST_TRIAL):
        return ""
    whole, late = (_trend(times[used], fitness[used]) for used in (is_finite, is_late))
    gained = fitness[is_late].mean() - untrained
    if gained > 2 * late.scatter or whole.slope > whole.margin:
        return LEVELLED if (late.slope + late.margin) * TRIAL < SMALL_GAIN * gained else ""
    # A slow start looks the same, so this verdict takes more scores.
    return NOT_BEGUN if late.slope <= late.margin and is_late.sum() >= 2 * FEWEST_SCORES else ""


def stands_still(now: float, trained: np.ndarray, scored: np.ndarray) -> bool:
    """Whether the fitness is where it began, and no recent training episodes have done better.

    That is clear long before a trend is. And the scores of training may rise all the while, as
    exploration dies down.
    """
    if len(scored) < 3 or not FIRST_TRIAL / 2 <= now <= LAST_TRIAL or not np.isfinite(scored).all():
        return False
    recent, every = (np.append(trained[x], scored[x]) for x in (slice(-3, None), slice(None)))
    best, spread = recent[np.isfinite(recent)].max(), np.ptp(every[np.isfinite(every)])
    is_flat = best <= scored[-3:].min() + FLAT * spread
    return bool(is_flat and best <= scored[0] + SMALL_GAIN * spread)


class Trend(NamedTuple):
    """A straight line through scores."""

    slope: float
    margin: float  # two standard errors of the slope
    scatter: float  # of the scores around the line


def _trend(times: np.ndarray, fitness: np.ndarray) -> Trend:
    x, y = times - times.mean(), fitness - fitness.mean()
    slope = x @ y / (x @ x)
    scatter = np.sqrt(((y - slope * x) ** 2).sum() / (len(x) - 2))
    return Trend(slope, 2 * scatter / np.sqrt(x @ x), scatter)


def standing(fitness: np.ndarray) -> np.ndarray:
    """Each member's mean over a trial. Late scores count most, since new values take a while."""
    is_finite, weights = np.isfinite(fitness), np.arange(1, len(fitness) + 1) ** 2
    worst = fitness.min(where=is_finite, initial=np.inf)
    means = np.average(np.where(is_finite, fitness, worst), 0, weights)
    return np.where(is_finite[-1], means, np.nan)


def _observed(state: State, now: float, fitness: np.ndarray) -> State:
    finite = fitness[np.isfinite(fitness)]
    # Where the budget has been raised, all that is past has become a smaller share of it.
    scale = now / state.times[-1] if state.times.size and now < state.times[-1] else 1
    is_first = np.isnan(state.untrained) and finite.size
    return state._replace(
        untrained=np.array(np.median(finite)) if is_first else state.untrained,
        times=np.append(state.times * scale, now),
        fitness=np.vstack([state.fitness, fitness]),
        rounds=state.rounds * scale,
    )


def _decide(
    rng: np.random.Generator, state: State, points: np.ndarray, size_for: Callable[[float], int]
) -> tuple[State, Decision]:
    now, unchanged = state.times[-1], Decision.unchanged(points)
    if state.rounds.size and now < state.rounds[0]:
        return state, unchanged

    means = standing(state.fitness)
    if state.rounds.size and _all_tie(means):  # any choice would be blind
        return state._replace(rounds=state.rounds + (now - state.rounds[0])), unchanged

    order = best_first(means)
    if state.rounds.size > 1:
        kept = [0, *order[order != 0][: len(points) // 2 - 1]]
        state = state._replace(fitness=state.fitness[:, kept], rounds=state.rounds[1:])
        return state, unchanged.select(kept, "the incumbent and the best challengers went on")

    winner = order[0]
    if len(points) > 1 and state.free == 1:
        who = "a challenger had won" if winner else "no challenger had beaten the incumbent"
        return _anew(state, 1, now, TRIAL), unchanged.select([winner], who)
    scores = state.fitness[:, winner]
    is_still = stands_still(now, scores, state.scored)
    reason = NOT_BEGUN if is_still else stall(state.times, scores, float(state.untrained))
    if reason and size_for(TRIAL) > 1:
        return _branch(rng, state, points, winner, size_for, reason)
    if state.free > 1:
        return _branch(rng, state, points, winner, lambda _: int(state.free), FREE)
    return state, unchanged


def _all_tie(means: np.ndarray) -> bool:
    finite = means[np.isfinite(means)]
    return len(finite) > 1 and not np.ptp(finite)


def _branch(
    rng: np.random.Generator,
    state: State,
    points: np.ndarray,
    incumbent: int,
    size_for: Callable[[float], int],
    reason: str,
) -> tuple[State, Decision]:
    now = state.times[-1]
    length = min(LONG_TRIAL, LAST_CUT - now) if reason == NOT_BEGUN else TRIAL
    members = size_for(length)
    decision = Decision.unchanged(points).select([incumbent] * members, reason)
    decision.points[1:] = stratified(rng, rng.uniform(size=decision.points[1:].shape))
    decision.hp_parent[1:] = NEW
    if reason == NOT_BEGUN:
        decision.parent[1:] = NEW
    if reason == DIVERGED:
        decision.parent[:] = NEW
    return _anew(state, members, now, length), decision


def _anew(state: State, members: int, now: float, length: float) -> State:
    """With no scores yet, and the rounds of a trial if there are several members."""
    count = _rounds(members, int(state.free)) if members > 1 else 0
    rounds = np.linspace(now, now + length, count + 1)[1:]
    return state._replace(times=np.empty(0), fitness=np.empty((0, members)), rounds=rounds)


def _rounds(members: int, free: int) -> int:
    return max(round(np.log2(members / free)), 1)
