"""Estimates over seeds, with their uncertainty.

A sample holds one score per seed. Functions that take several samples take one per environment,
and resample within each. Every call seeds its own generator, so a result depends on its arguments
alone.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95
RESAMPLES = 10_000

Samples = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """A value and its percentile bootstrap interval, which is NaN for a single seed."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


class Pair(NamedTuple):
    """Two arms, and the environments over which they are compared."""

    arm: str
    other: str
    environments: tuple[str, ...]


def mean(samples: Samples) -> Estimate:
    """The mean, in which every environment has the same weight."""
    return _bootstrap(lambda drawn: np.mean([x.mean(axis=-1) for x in drawn], axis=0), samples)


def interquartile_mean(samples: Samples) -> Estimate:
    """The mean of all n scores but the ⌊n/4⌋ lowest and the ⌊n/4⌋ highest."""

    def statistic(drawn: Samples) -> np.ndarray:
        scores = np.sort(np.concatenate(drawn, axis=-1))
        size = scores.shape[-1]
        return scores[..., size // 4 : size - size // 4].mean(axis=-1)

    return _bootstrap(statistic, samples)


def probability_of_beating(ours: Samples, theirs: Samples) -> Estimate:
    """P(X > Y) + P(X = Y) / 2 for a seed of each, averaged over the environments."""

    def statistic(drawn: Samples) -> np.ndarray:
        pairs = zip(drawn[: len(ours)], drawn[len(ours) :], strict=True)
        return np.mean([_share_won(x, y) for x, y in pairs], axis=0)

    return _bootstrap(statistic, [*ours, *theirs])


def p_value(ours: Samples, theirs: Samples) -> float:
    """How often shuffling seeds between two arms puts that probability at least as far from 1/2.

    A bootstrap of a few seeds that do not overlap claims certainty. This test does not. It is exact
    where there are at most `RESAMPLES` shuffles.
    """
    pairs = [(np.sort(x), np.sort(y)) for x, y in zip(ours, theirs, strict=True)]
    exact = math.prod(math.comb(len(x) + len(y), len(x)) for x, y in pairs) <= RESAMPLES
    rng = np.random.default_rng(0)
    observed, shuffled = 0.0, np.zeros(1)
    for x, y in pairs:
        pool = np.concatenate([x, y])
        # Games among our own seeds cancel, so the lead of any choice of seeds is a plain sum.
        lead = np.sign(np.subtract.outer(pool, pool)).sum(axis=1) / (len(x) * len(y))
        observed += lead[: len(x)].sum()
        if exact:
            sums = [sum(chosen) for chosen in itertools.combinations(lead, len(x))]
            shuffled = np.add.outer(shuffled, sums).ravel()
        else:
            orders = rng.permuted(np.tile(lead, (RESAMPLES, 1)), axis=1)
            shuffled = shuffled + orders[:, : len(x)].sum(axis=1)
    if not exact:
        shuffled = np.append(shuffled, observed)  # so that the estimate is never zero
    return float(np.mean(np.abs(shuffled) >= abs(observed) - 1e-12))


def family_p_values(
    scores: Mapping[str, Mapping[str, np.ndarray]], pairs: Sequence[Pair]
) -> dict[Pair, float]:
    """P-values of which any is below α with a chance of at most α, if the arms are all alike.

    This is Westfall and Young's step-down permutation test. The seeds of each environment are
    shuffled among all its arms, and a pair's gap is held against the widest gap of each shuffle,
    leaving out the pairs that really lie further apart. So choosing the leader costs nothing more.

    Args:
        scores: By environment and arm.
    """
    rng = np.random.default_rng(0)
    shuffled = {name: _shuffles(rng, scores[name]) for name in sorted(scores)}

    def gaps(pair: Pair, rows: slice) -> np.ndarray:
        arms = [shuffled[name] for name in pair.environments]
        leads = [_leads(arm[pair.arm][rows], arm[pair.other][rows]) for arm in arms]
        return np.abs(np.sum(leads, axis=0)).max(axis=0) / math.sqrt(len(leads))

    ordered = sorted(pairs, key=lambda pair: gaps(pair, slice(1))[0])
    widest, shares = np.zeros(RESAMPLES + 1), []
    for pair in ordered:
        own = gaps(pair, slice(None))
        widest = np.maximum(widest, own)
        shares.append(np.mean(widest >= own[0] - 1e-9))
    stepped_down = np.maximum.accumulate(shares[::-1])[::-1]
    return dict(zip(ordered, stepped_down.tolist(), strict=True))


def mean_band(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean of `[seeds, points]` and its interval at each point. Seeds are resampled whole."""
    seeds, points = curves.shape
    if seeds < 2:
        return curves[0], np.full(points, np.nan), np.full(points, np.nan)
    low, high = _interval(curves.T @ _resampled_weights(np.random.default_rng(0), seeds))
    return curves.mean(axis=0), low, high


def profile(samples: Samples, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The share of runs that score at least each threshold, and its interval at each.

    This is a performance profile. Every environment has the same weight in it.
    """
    reached = [np.sort(sample) >= thresholds[:, None] - 1e-12 for sample in samples]
    share = np.mean([x.mean(axis=1) for x in reached], axis=0)
    if any(len(sample) == 1 for sample in samples):
        return share, np.full(len(share), np.nan), np.full(len(share), np.nan)
    rng = np.random.default_rng(0)
    drawn = sum(x @ _resampled_weights(rng, x.shape[1]) for x in reached)
    low, high = _interval(np.divide(drawn, len(samples)))
    return share, low, high


def normalize(scores: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Scores on a scale from the lowest reference, 0, to the highest, 1. If all tie, 1/2."""
    span = np.ptp(reference)
    return (scores - reference.min()) / span if span else np.full(len(scores), 0.5)


def _bootstrap(statistic: Callable[[Samples], np.ndarray], samples: Samples) -> Estimate:
    if any(len(sample) == 0 for sample in samples):
        return Estimate()
    samples = [np.sort(sample) for sample in samples]
    value = float(statistic(samples))
    if any(len(sample) == 1 for sample in samples):
        return Estimate(value)
    rng = np.random.default_rng(0)
    drawn = [rng.choice(sample, (RESAMPLES, len(sample))) for sample in samples]
    low, high = _interval(statistic(drawn))
    return Estimate(value, float(low), float(high))


def _resampled_weights(rng: np.random.Generator, seeds: int) -> np.ndarray:
    """Each seed's share of each bootstrap resample, as `[seeds, resamples]`."""
    return rng.multinomial(seeds, np.full(seeds, 1 / seeds), RESAMPLES).T / seeds


def _shuffles(rng: np.random.Generator, arms: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each arm's scores in a first row, and in each further row those that a shuffle deals it."""
    names = sorted(arms)
    pool = np.concatenate([np.sort(arms[name]) for name in names])
    rows = np.vstack([pool, rng.permuted(np.tile(pool, (RESAMPLES, 1)), axis=1)])
    ends = np.cumsum([len(arms[name]) for name in names])
    return dict(zip(names, np.split(rows, ends[:-1], axis=1), strict=True))


def _leads(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """By row, the lead of x in mean and in rank, each in standard errors of these scores alone.

    Ranks withstand an outlier. But among many arms of few seeds, some two do not overlap by chance,
    and only the means can tell that from a wide gap.
    """
    n, m = x.shape[-1], y.shape[-1]
    pool = np.concatenate([x, y], axis=-1)
    pool = pool - pool[:, :1]  # so that equal scores have a lead of exactly zero
    error = pool.std(axis=-1, ddof=1) * math.sqrt(1 / n + 1 / m)
    in_mean = (pool[:, :n].mean(axis=-1) - pool[:, n:].mean(axis=-1)) / np.where(error, error, 1)
    in_rank = (_share_won(x, y) - 0.5) / math.sqrt((n + m + 1) / (12 * n * m))
    return np.stack([in_mean, in_rank])


def _interval(resampled: np.ndarray) -> np.ndarray:
    return np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=-1)


def _share_won(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    # One seed at a time: all pairs of all resamples at once would take gigabytes.
    leads = [np.sign(score[..., None] - y).mean(axis=-1) for score in np.moveaxis(x, -1, 0)]
    return (np.mean(leads, axis=0) + 1) / 2
