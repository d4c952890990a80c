"""What one run's record says of its search: what went wrong, and which hyperparameters mattered.

Each flag says what was seen, and what to try.

For `effects`, each stretch in which a member kept its state and its values is one trial. The
trials' mean ranks are regressed on the parent's rank and on one hyperparameter: its distance from
the generation's mean and the square of that, or its label. The share is the adjusted partial R²,
and a better side is named only if an F-test allows it. Where nothing matters, under 5% of simulated
runs name one.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from evosweep.analysis.history import (
    anyone_inherits,
    finite,
    grid,
    own_rows,
    parent_grid,
    parent_rows,
    searched,
    sizes,
)
from evosweep.analysis.wording import listing, number
from evosweep.core.constraints import NONE_KEPT, account
from evosweep.core.errors import count
from evosweep.core.scheduler import follows_budget
from evosweep.core.space import Choices, Dimension, Labels
from evosweep.record import layout
from evosweep.record.reader import Run, scored_champion
from evosweep.record.standings import merit_of

BROKEN = "constraints broken"

_NEAR_BOUND = 0.05  # of the range, on its own scale
_COLLAPSED = 0.1 / math.sqrt(12)  # a tenth of the deviation of a uniform draw
_EARLY = 0.1  # of the whole gain in fitness
_FEWEST_FOUNDERS = 4  # of fewer, the first choices leave one anyway
_FEWEST_GENERATIONS = 4  # in fewer, a search has had no time to go wrong

# For all of a run's hyperparameters together. Trials share ancestors, so false claims are about
# twice as frequent as this.
_SIGNIFICANCE = 0.015


class Flag(NamedTuple):
    """Something that the reader should know: a few words for a table, and the full account."""

    kind: str
    text: str


def diagnose(run: Run) -> list[Flag]:
    if own_rows(run).empty:
        return []
    flags, size = [*_goal_missed(run), *_diverged(run)], sizes(own_rows(run))
    # The others are about selection in every generation, among the same members.
    is_steady = size.min() == size.max() > 1 and not follows_budget(run.config)
    if is_steady and len(size) >= _FEWEST_GENERATIONS:
        flags += [*_stuck_at_bound(run), *_diversity_gone(run), *_collapsed_early(run)]
        flags += list(_tied(run)) or _noisy(run)
    return flags


def _goal_missed(run: Run) -> Iterator[Flag]:
    champion = scored_champion(run)
    if champion and champion.get("broken_constraints"):
        yield Flag(
            BROKEN,
            f"{NONE_KEPT} For the champion, {account(run.config, champion)}. Only selection keeps "
            "a constraint: search a reward weight for its metric, or train longer.",
        )
    for name in run.config["curriculum"] if champion else ():
        if (level := own_rows(run)[layout.LEVEL + name].max()) < 1:
            yield Flag(
                "curriculum unfinished",
                f"No member trained beyond level {level:.2g} of curriculum.{name}, where 1 is "
                "hard. Train longer, or let the level rise faster.",
            )


def _diverged(run: Run) -> Iterator[Flag]:
    tables = {"member": run.members}
    if (run.path / layout.CANDIDATES).exists():
        tables["candidate"] = run.candidates
    for noun, table in tables.items():
        generations = table["generation"][np.isnan(finite(table["fitness"]))]
        if len(generations):
            when = generations.unique()
            yield Flag(
                f"diverged {noun}s",
                f"A {noun}'s fitness was NaN or infinite {count(len(generations), 'time')}, in "
                f"generation{'s' * (len(when) > 1)} {listing(when)}. Such {noun}s rank last, and "
                "the figures leave them out.",
            )


def _searched_grids(run: Run) -> dict[str, tuple[Dimension, np.ndarray]]:
    shape = grid(own_rows(run), "member").shape
    return {name: (dim, values.reshape(shape)) for name, (dim, values) in searched(run).items()}


def _stuck_at_bound(run: Run) -> Iterator[Flag]:
    if not anyone_inherits(own_rows(run)):
        return  # a value that was drawn once is not stuck
    for name, (dimension, values) in _searched_grids(run).items():
        if isinstance(dimension, Labels):  # which have no order, and so no bounds
            continue
        late = _last(values, 1 / 4)
        for side, bound in zip(("lower", "upper"), dimension.extremes, strict=True):
            share = _at_bound(dimension, late, bound).mean()
            if share > 0.5:
                yield Flag(
                    "stuck at a bound",
                    f"In the last {count(len(late), 'generation')}, {share:.0%} of the values of "
                    f"{name} were at or near its {side} bound, {number(bound)}. The best value may "
                    f"lie beyond it: widen space.{name} if you can.",
                )


def _at_bound(dimension: Dimension, values: np.ndarray, bound: float) -> np.ndarray:
    if isinstance(dimension, Choices):  # of two choices, either is a bound
        return np.isclose(values, bound, atol=0) & (len(dimension.choices) > 2)
    return np.abs(dimension.encode(values) - dimension.encode(bound)) <= _NEAR_BOUND


def _diversity_gone(run: Run) -> Iterator[Flag]:
    deviations = [dim.encode(values).std(axis=1) for dim, values in _searched_grids(run).values()]
    if not deviations:
        return
    widest = np.max(deviations, axis=0)
    late = _last(widest, 1 / 4)
    if np.median(late) < _COLLAPSED < widest.max():
        yield Flag(
            "diversity gone",
            f"In the last {count(len(late), 'generation')}, members had nearly the same value of "
            "every searched hyperparameter, so the search had stopped exploring. Perturb more "
            "strongly, draw anew more often, or use a larger population.",
        )


def _collapsed_early(run: Run) -> Iterator[Flag]:
    """Every family tree narrows to one line in time. That is a loss only if luck chose the line."""
    parents = parent_grid(own_rows(run))
    founders = itertools.accumulate(parents, lambda founder, parent: founder[parent])
    alone = next((i for i, founder in enumerate(founders) if len(set(founder)) == 1), None)
    if alone is None or parents.shape[1] < _FEWEST_FOUNDERS:
        return
    best = np.fmax.reduce(finite(grid(own_rows(run), "fitness")), axis=1)
    gained, first = np.fmax.accumulate(best) - best[0], own_rows(run)["generation"].iloc[0]
    if gained[alone - 1] < _EARLY * gained[-1]:
        yield Flag(
            "collapsed family tree",
            f"From generation {first + alone} on, all members descended from one of the first "
            f"{parents.shape[1]}. By then the best fitness had made only "
            f"{gained[alone - 1] / gained[-1]:.0%} of its gain, so the other lines were dropped "
            "before they could show anything. Raise warmup_generations or steps_per_generation.",
        )


def _tied(run: Run) -> Iterator[Flag]:
    late = _last(finite(grid(own_rows(run), "fitness")), 1 / 2)
    at_top = (late == np.fmax.reduce(late, axis=1, keepdims=True)).sum(axis=1)
    tied = (at_top > late.shape[1] / 2).sum()
    if anyone_inherits(own_rows(run)) and tied > len(late) / 2:
        yield Flag(
            "tied fitness",
            f"In {tied} of the last {count(len(late), 'generation')}, most members had exactly the "
            "same, highest fitness. Selection could not tell them apart, so that part of the "
            "schedule is mostly chance.",
        )


def _noisy(run: Run) -> Iterator[Flag]:
    """Noise outweighs the true differences when it is over half of the variance between members.

    Members share their episodes, so much of a fitness's standard error may cancel between them.
    The flag therefore also needs a lead to fade by the next generation.
    """
    fitness = _last(finite(grid(own_rows(run), "fitness")), 1 / 2)
    spread = pd.DataFrame(fitness).std(axis=1).median()
    kept = _lead_kept(fitness, _last(parent_grid(own_rows(run)), 1 / 2))
    error = _standard_error(run, after=own_rows(run)["generation"].max() - len(fitness))
    if spread > 0 and kept < 0.5 and (math.isnan(error) or error**2 > spread**2 / 2):
        size = "" if math.isnan(error) else f"a fitness had a standard error of {error:.3g}, "
        yield Flag(
            "noisy fitness",
            f"Noise was larger than the differences between members. In the last "
            f"{count(len(fitness), 'generation')}, {size}members differed by {spread:.3g} "
            f"(standard deviation), and {max(kept, 0):.0%} of a lead was left a generation later. "
            "Selection was mostly luck: raise fitness_episodes.",
        )


def _lead_kept(fitness: np.ndarray, parents: np.ndarray) -> float:
    """The slope of a member's fitness on its parent's, both measured from their generation's mean.

    Unlike a correlation, a slope is not biased by choosing the fittest as parents.
    """
    before, after = np.take_along_axis(fitness[:-1], parents[1:], axis=1), fitness[1:]
    known = np.isfinite(before + after)
    x, y = (pd.DataFrame(side).where(known) for side in (before, after))
    x, y = (side.sub(side.mean(axis=1), axis=0) for side in (x, y))
    variance = np.nansum(x * x)
    return float(np.nansum(x * y) / variance) if variance else math.nan


def _standard_error(run: Run, after: int) -> float:
    """Of one fitness, from the spread of the episodes in evaluations. NaN if there are none."""
    scores: list[Any] = run.evaluations.to_dict("records")
    scores = [row for row in scores if row["generation"] > after]
    scores += filter(None, [scored_champion(run)])
    deviations = [finite(row["fitness_stderr"]) * math.sqrt(row["episodes"]) for row in scores]
    return pd.Series(deviations, dtype=float).median() / math.sqrt(own_rows(run)["episodes"].mean())


def _last(rows: np.ndarray, share: float) -> np.ndarray:
    return rows[-max(2, math.ceil(len(rows) * share)) :]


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
    values = {} if own_rows(run).empty else searched(run)
    if not values or sizes(own_rows(run)).max() == 1:
        return []
    parents, generation = parent_rows(own_rows(run)), own_rows(run)["generation"].to_numpy()
    units = {name: dimension.encode(x) for name, (dimension, x) in values.items()}
    trials = _trials(generation, parents, np.stack(list(units.values()), axis=-1))
    rivals = merit_of(own_rows(run)).groupby(generation)
    has_rivals = rivals.transform("size").to_numpy() > 1
    ranks = np.where(has_rivals, rivals.rank(pct=True), 0.5)
    before = np.where(parents < 0, 0.5, ranks[parents])

    def of_each_trial(column: np.ndarray, how: str) -> np.ndarray:
        return pd.Series(column[has_rivals]).groupby(trials[has_rivals]).agg(how).to_numpy()

    rank, start = of_each_trial(ranks, "mean"), of_each_trial(before, "first")
    found = []
    for name, (dimension, x) in values.items():
        if isinstance(dimension, Labels):
            labels, terms = _one_hot(of_each_trial(x, "first"))
        else:
            # A rank is among one generation's members, and so is the value.
            usual = pd.Series(units[name]).groupby(generation).transform("mean").to_numpy()
            above = of_each_trial(units[name] - usual, "first")
            labels, terms = None, np.column_stack([above, above**2])
        if fit := _fit(rank, start, terms):
            share, p_value, fitted = fit
            better = _side(terms[:, 0], fitted) if labels is None else labels[fitted.argmax()]
            found.append(
                Effect(name, share, better if p_value * len(values) < _SIGNIFICANCE else "")
            )
    return sorted(found, key=lambda effect: -effect.share)


def _trials(generation: np.ndarray, parents: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Numbers the stretches in which weights kept their values, with all clones that did too.

    The rows of one are not independent, so each stretch counts once.
    """
    has_parent = parents >= 0
    goes_on = has_parent & np.isclose(points[parents], points, 0, 1e-12).all(-1)
    origin = np.where(has_parent, parents, -1 - np.arange(len(parents)))
    trials = np.unique(np.column_stack([origin, points]), axis=0, return_inverse=True)[1].ravel()
    for rows in np.split(np.arange(len(parents)), np.flatnonzero(np.diff(generation)) + 1):
        kept = rows[goes_on[rows]]
        trials[kept] = trials[parents[kept]]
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
