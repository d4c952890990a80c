"""What the `score` of a user's learner or trainer returns, as the run's goal counts it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evosweep.core.errors import InputError
from evosweep.core.goal import Goal
from evosweep.core.learner import Episodes
from evosweep.core.metrics import RETURN
from evosweep.core.nested import flatten
from evosweep.core.ranking import scores_of, signed_fitness


def as_episodes(scored: Any, goal: Goal) -> Episodes:
    """From NumPy's or JAX's numbers for each episode: alone, by name or as `Episodes`.

    Where no name is `return`, the fitness stands in for it.

    Raises:
        InputError: The goal names a metric that is not among them.
    """
    if isinstance(scored, Mapping):
        metrics = {name: 1.0 * x for name, x in flatten(scored, "/").items()}
        returns: Any = metrics.pop(RETURN, None)
        played = Episodes(returns, metrics=metrics)
    else:
        played = scored if isinstance(scored, Episodes) else Episodes(scored)
    known = dict(played.metrics or {})
    fitness = goal.fitness_among(known, of_score=True)
    if played.returns is not None:
        known[RETURN] = played.returns
    elif key := next((k for k, x in goal.named.items() if x.removeprefix("-") == RETURN), None):
        raise InputError(
            f"{key}: the learner's score gives {', '.join(known)}, and no return. Name one of "
            f"them, as in fitness=-{min(known)} if less is better."
        )
    if fitness == RETURN:
        return played
    if RETURN not in known:  # the fitness then stands in for it
        known[RETURN] = signed_fitness(fitness, known, known[fitness.removeprefix("-")])
    value = signed_fitness(fitness, known, known[RETURN])
    return played._replace(returns=known[RETURN], fitness=value)


def stacked(parts: Sequence[Episodes]) -> Episodes:
    """On the host, with a new leading axis. A metric is NaN where a trainer did not give it."""
    named = [part.metrics or {} for part in parts]
    returns: Any = np.array([part.returns for part in parts], float)
    fitness: Any = np.array([scores_of(part) for part in parts], float)
    missing = np.full(returns.shape[1], np.nan)
    names = dict.fromkeys(name for each in named for name in each)
    metrics: Any = {name: np.array([each.get(name, missing) for each in named]) for name in names}
    return Episodes(returns, metrics=metrics, fitness=fitness)
