"""Each member's level in the run's curricula, from 0 for easy to 1 for hard.

Like a hyperparameter, a level is kept on the host and passed to the learner. Unlike one, it goes
with the weights, since it says what they have mastered.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from evosweep.core.errors import RunError
from evosweep.core.learner import CANDIDATES, Candidates
from evosweep.core.metrics import RETURN
from evosweep.core.plan import Plan, Standing
from evosweep.core.scheduler import NEW
from evosweep.core.variation import LEVEL
from evosweep.engine import rows
from evosweep.engine.population import Progress, Values
from evosweep.record.reader import Run


def levels(plan: Plan, before: Progress, standing: Standing) -> dict[str, np.ndarray]:
    """Those with which the members go on, once they have inherited. New weights begin at 0."""
    parent, found = before.decision.parent, {}
    for name, curriculum in plan.curriculum.items():
        kept = before.levels.get(LEVEL + name, np.zeros(len(before.ids)))
        if curriculum.is_scheduled:
            share = min(_share_since_fork(plan, standing) / curriculum.until, 1.0)
            found[LEVEL + name] = np.full(len(parent), share + (1 - share) * kept.max())
        else:
            found[LEVEL + name] = np.where(parent == NEW, 0.0, kept[parent])
    return found


def _share_since_fork(plan: Plan, standing: Standing) -> float:
    before = plan.annealed_share(standing.origin) if standing.origin else 0
    return (plan.annealed_share(standing) - before) / (1 - before) if before < 1 else 1


def at_fork(parent: Run, before: Progress) -> dict[str, np.ndarray]:
    """The levels that the members have reached, from which a fork's schedule sets out."""
    curricula = parent.config["curriculum"].items()
    scheduled = [LEVEL + name for name, x in curricula if x["threshold"] is None]
    last = parent.members.query(f"generation == {before.generation}").reindex(columns=scheduled)
    return {**before.levels, **{name: last[name].fillna(0).to_numpy() for name in scheduled}}


def promoted(
    plan: Plan, trained_at: Values, metrics: Mapping[str, Any], fitness: str
) -> dict[str, np.ndarray]:
    """The levels that the members have earned with the metrics of a generation's training."""
    earned = {}
    for name, curriculum in plan.curriculum.items():
        if curriculum.threshold is not None:
            passed = _success(metrics, curriculum.metric or fitness, name) >= curriculum.threshold
            level = trained_at[LEVEL + name] + curriculum.step * passed
            earned[LEVEL + name] = np.minimum(level.round(12), 1.0)  # ten tenths must make 1
    return earned


def _success(metrics: Mapping[str, Any], goal: str, name: str) -> np.ndarray:
    """An evolver reports its returns by candidate."""
    success, played = rows.training_fitness(metrics, goal), metrics.get(CANDIDATES)
    if success is not None:
        return success
    if not isinstance(played, Candidates) or goal.removeprefix("-") != RETURN:
        raise RunError(
            f"curriculum.{name}: the learner's step does not report {goal.removeprefix('-')}. "
            f"Have it return the metrics that rl.collect gives."
        )
    counted = np.ma.masked_invalid(np.where(played.origin >= 0, played.returns, np.nan))
    return np.ma.filled(counted.mean((1, 2)), np.nan) * (1 if goal == RETURN else -1)
