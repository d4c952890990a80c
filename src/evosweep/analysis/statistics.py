"""Estimates over seeds, with their uncertainty. `docs/benchmarks.md` says how far they hold.

A sample holds one score per seed. Functions that take several samples take one per environment.
Every call seeds its own generator, so a result depends on its arguments alone.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

CONFIDENCE = 0.95
POWER = 0.8
RESAMPLES = 10_000

_UPPER_QUANTILE = (1 + CONFIDENCE) / 2
_HIDDEN_SKEWNESS = 1.0  # which a few seeds may have in either direction, without showing it

Samples = Sequence[np.ndarray]
Band = tuple[np.ndarray, np.ndarray, np.ndarray]


class Estimate(NamedTuple):
    """A value and its confidence interval, which is NaN for a single seed."""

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
    if not all(map(len, samples)):
        return Estimate()
    terms = [np.sort(sample) / len(samples) for sample in samples]
    value = np.asarray(np.sum([term.mean() for term in terms]))
    return Estimate(*map(float, _around(value, terms)))


def interquartile_mean(samples: Samples) -> Estimate:
    """The mean of all n scores but the ⌊n/4⌋ lowest and the ⌊n/4⌋ highest.

    Its error is that of the scores clipped to the ones that are kept (Tukey and McLaughlin 1963).
    They are clipped one further out, or a second peak of a few seeds would vanish from it.
    """
    if not all(map(len, samples)):
        return Estimate()
    scores = np.sort(np.concatenate(samples))
    dropped = len(scores) // 4
    kept, outer = scores[dropped : len(scores) - dropped], max(dropped - 1, 0)
    share = max(len(kept) - 1, 1) / max(len(scores) - 1, 1)  # of the degrees of freedom
    scale = 1 / math.sqrt(share * len(kept) * len(scores))
    terms = [np.sort(x).clip(scores[outer], scores[-1 - outer]) * len(x) * scale for x in samples]
    return Estimate(*map(float, _around(kept.mean(), terms, share)))


def probability_of_beating(ours: Samples, theirs: Samples) -> Estimate:
    """P(X > Y) + P(X = Y) / 2 for a seed of each, averaged over the environments.

    Whatever the scores' distribution, it varies no more than a share of the smaller arm's seeds.
    """
    pairs = list(zip(ours, theirs, strict=True))
    seeds = [min(len(x), len(y)) for x, y in pairs]
    if not all(seeds):
        return Estimate()
    value = np.mean([_share_won(np.sort(x), y) for x, y in pairs])
    return Estimate(*map(float, _around_share(value, seeds)))


def seeds_needed(probability: float, environments: int = 1) -> float:
    """For each arm and environment, to find such a probability of beating with a chance of `POWER`.

    This is Noether's (1987) formula for the test of `p_value`. For no difference it is infinite.
    """
    if math.isclose(probability, 0.5):
        return math.inf
    quantiles = special.ndtri(_UPPER_QUANTILE) + special.ndtri(POWER)
    return max(2, math.ceil(quantiles**2 / (6 * environments * (probability - 0.5) ** 2)))


def unseen_share(seeds: int) -> float:
    """Up to this share of all runs may end in a way that none of the seeds has shown."""
    return float(1 - (1 - CONFIDENCE) ** (1 / seeds))


def p_value(ours: Samples, theirs: Samples) -> float:
    """How often shuffling seeds between two arms puts that probability at least as far from 1/2.

    The test is exact where there are at most `RESAMPLES` shuffles.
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


def mean_band(curves: np.ndarray) -> Band:
    """The mean of `[seeds, points]` and its interval at each point."""
    return _around(curves.mean(axis=0), [curves])


def profile(samples: Samples, thresholds: np.ndarray) -> Band:
    """The share of runs that score at least each threshold, and its interval at each.

    This is a performance profile. Every environment has the same weight in it.
    """
    reached = [(sample >= thresholds[:, None] - 1e-12).mean(axis=1) for sample in samples]
    return _around_share(np.mean(reached, axis=0), [len(sample) for sample in samples])


def normalize(scores: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Scores on a scale from the lowest reference, 0, to the highest, 1. If all tie, 1/2."""
    span = np.ptp(reference)
    return (scores - reference.min()) / span if span else np.full(len(scores), 0.5)


def _around(value: np.ndarray, terms: Samples, freedom_share: float = 1) -> Band:
    """The interval of a value that varies as the sum of the terms' means over their first axis.

    It is Student's, with Satterthwaite's degrees of freedom. Each side is widened by the
    Cornish-Fisher term for a long tail there, which fades as the seeds grow in number.
    """
    seeds = np.array([len(term) for term in terms])
    if seeds.min() < 2:
        return value, value * np.nan, value * np.nan
    # Seeds go last. Equal scores must have a spread of exactly zero.
    spreads = [(term - term[0] - (term - term[0]).mean(axis=0)).T for term in terms]
    variances, cubes = (np.stack([(x**k).mean(axis=-1) for x in spreads], -1) for k in (2, 3))
    parts = variances / (seeds - 1)
    error = np.sqrt(parts.sum(axis=-1))
    with np.errstate(invalid="ignore"):
        weights, skewness = parts / error[..., None] ** 2, np.nan_to_num(cubes / variances**1.5)
    freedom = freedom_share / (weights**2 / (seeds - 1)).sum(axis=-1)
    t = special.stdtrit(np.maximum(freedom, 1), _UPPER_QUANTILE)

    def reach(skewness: np.ndarray) -> np.ndarray:
        tail = (np.maximum(skewness, _HIDDEN_SKEWNESS) * weights**1.5 / seeds**0.5).sum(axis=-1)
        return np.where(error == 0, 0, error * (t + tail * (2 * t**2 + 1) / 6))

    return value, value - reach(-skewness), value + reach(skewness)


def _around_share(share: np.ndarray, seeds: Sequence[int]) -> Band:
    """Agresti and Coull's (1998) interval, for the mean of one share for each environment."""
    if min(seeds) < 2:
        return share, share * np.nan, share * np.nan
    z, trials = special.ndtri(_UPPER_QUANTILE), len(seeds) ** 2 / sum(1 / n for n in seeds)
    middle = (share * trials + z**2 / 2) / (trials + z**2)
    reach = z * np.sqrt(middle * (1 - middle) / (trials + z**2))
    return share, np.maximum(middle - reach, 0), np.minimum(middle + reach, 1)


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


def _share_won(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    # One seed at a time: all pairs of all resamples at once would take gigabytes.
    leads = [np.sign(score[..., None] - y).mean(axis=-1) for score in np.moveaxis(x, -1, 0)]
    return (np.mean(leads, axis=0) + 1) / 2
