"""Which hyperparameters went with a better rank in one run.

Each stretch in which a member kept its state and its values is one trial. The trials' mean ranks
are regressed on the parent's rank and on one hyperparameter: its distance from the generation's
mean and the square of that, or its label. The share is the adjusted partial R², and a better side
is named only if an F-test allows it. Where nothing matters, under 5% of simulated runs name one.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from evosweep.analysis.history import finite, grid, searched
from evosweep.core.space import Labels
from evosweep.record import layout
from evosweep.record.reader import Run

# For all of a run's hyperparameters together. Trials share ancestors, so false claims are about
# twice as frequent as this.
_SIGNIFICANCE = 0.015


class Effect(NamedTuple):
    """What a hyperparameter's value says about a member's rank.

    Attributes:
        share: Of the variance in rank that the parent's rank leaves, adjusted for chance.
        better: Which values ranked best. It is empty if chance could explain the share.
    """

    name: str
    share: float
    better: str


def effects(run: Run) -> list[Effect]:
    """From the largest share. There are none if the run has tried too few values."""
    values = {} if run.members.empty else searched(run)
    if not values:
        return []
    parents = grid(run.members, "parent")
    units = {name: dimension.encode(x) for name, (dimension, x) in values.items()}
    turns = grid(run.members, layout.TURN) if layout.TURN in run.members else 0 * parents
    trials = _trials(parents, turns, np.stack(list(units.values()), axis=-1))
    fitness = pd.DataFrame(finite(grid(run.members, "fitness"))).fillna(-np.inf)
    ranks = fitness.rank(axis=1, pct=True).to_numpy()
    before = np.vstack(
        [np.full_like(ranks[:1], 0.5), np.take_along_axis(ranks[:-1], parents[1:], 1)]
    )

    def of_each_trial(table: np.ndarray, how: str) -> np.ndarray:
        return pd.Series(table.ravel()).groupby(trials.ravel()).agg(how).to_numpy()

    rank, start = of_each_trial(ranks, "mean"), of_each_trial(before, "first")
    found = []
    for name, (dimension, x) in values.items():
        if isinstance(dimension, Labels):
            labels, terms = _one_hot(of_each_trial(x, "first"))
        else:
            # A rank is among one generation's members, and so is the value.
            above = of_each_trial(units[name] - units[name].mean(axis=1, keepdims=True), "first")
            labels, terms = None, np.column_stack([above, above**2])
        if fit := _fit(rank, start, terms):
            share, p_value, fitted = fit
            better = _side(terms[:, 0], fitted) if labels is None else labels[fitted.argmax()]
            found.append(
                Effect(name, share, better if p_value * len(values) < _SIGNIFICANCE else "")
            )
    return sorted(found, key=lambda effect: -effect.share)


def _trials(parents: np.ndarray, turns: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Numbers the stretches in which a member, or a team, kept its state and its values.

    The rows of one are not independent, so each stretch counts once.
    """
    teams = np.arange(parents.shape[1]) - turns  # each by its first member
    trials = teams + parents.shape[1] * np.arange(len(parents))[:, None]
    for now, parent in enumerate(parents[1:], start=1):
        is_own = teams[now - 1, parent] == teams[now]
        goes_on = is_own & (points[now - 1, parent] == points[now]).all(-1)
        trials[now, goes_on] = trials[now - 1, parent[goes_on]]
    return np.asarray(trials)


def _one_hot(labels: np.ndarray) -> tuple[list[str], np.ndarray]:
    return [str(label) for label in labels], pd.get_dummies(labels).to_numpy(float)


def _fit(
    rank: np.ndarray, start: np.ndarray, terms: np.ndarray
) -> tuple[float, float, np.ndarray] | None:
    """What the terms add to a linear model: a share, an F-test's p-value, and their part of it."""
    without = np.column_stack([np.ones(len(rank)), start])
    inputs = without, np.hstack([without, terms])
    weights = [np.linalg.lstsq(x, rank)[0] for x in inputs]
    left, less = (((rank - x @ w) ** 2).sum() for x, w in zip(inputs, weights, strict=True))
    free, fewer = (len(rank) - np.linalg.matrix_rank(x) for x in inputs)
    if not (free > fewer > 2 and left > 1e-12):
        return None
    p_value = special.betainc(fewer / 2, (free - fewer) / 2, min(less / left, 1))
    return max(1 - less / fewer / (left / free), 0), p_value, terms @ weights[1][2:]


def _side(values: np.ndarray, fitted: np.ndarray) -> str:
    """A side is named only if the peak lies well toward it."""
    lower, upper = np.quantile(values, [0.15, 0.85])
    best = values[fitted.argmax()]
    return "lower values" if best <= lower else "higher values" if best >= upper else "the middle"
