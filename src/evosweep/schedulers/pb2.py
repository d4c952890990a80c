"""Population-based bandits (Parker-Holder et al. 2020).

Members inherit as in PBT. A Gaussian process of the gain in fitness chooses their new points.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field
from scipy import linalg, optimize
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from evosweep.core.scheduler import Decision, Scheduler, SchedulerState, draw_uniformly
from evosweep.core.settings import Count
from evosweep.core.space import Choices, Space, WholeInterval
from evosweep.schedulers.pbt import TruncationConfig, truncate

_PROPOSALS = 256
_RADII = (0.3, 0.1, 0.03, 0.01)
_MOST_PICKS = 64  # each pick refits to those before it, so the time grows steeply with them
_SPREAD = 0.03  # of a further clone around the pick that it shares
_JITTER = 1e-6  # of the variance: keeps two equal rows from making a covariance singular


class Config(TruncationConfig):
    window: Annotated[Count, Field(ge=2, le=4096)]  # a fit takes time cubic in this
    window_generations: Count = 8


def build(config: Config, space: Space, population: int) -> Scheduler:
    def init(rng: np.random.Generator, size: int) -> tuple[SchedulerState, np.ndarray]:
        _, points = draw_uniformly(space, rng, size)
        # A row is (generation, fitness at its start, *point, gain). NaN is a row not yet filled.
        rows = np.full((config.window, len(space) + 3), np.nan)
        return {"rows": rows, "start": np.full(size, np.nan)}, points

    def observe(
        rng: np.random.Generator,
        state: SchedulerState,
        points: np.ndarray,
        fitness: np.ndarray,
        generation: int,
    ) -> tuple[SchedulerState, Decision]:
        known = np.isfinite(state["start"]) & np.isfinite(fitness)
        start, times = state["start"][known], np.full(known.sum(), generation)
        new = np.column_stack([times, start, _snap(space, points[known]), fitness[known] - start])
        quota = max(1, config.window // config.window_generations)
        if len(new) > quota:
            new = new[np.sort(rng.choice(len(new), quota, replace=False))]
        rows = np.concatenate([state["rows"], new])[-config.window :]
        return state | {"rows": rows, "start": fitness.copy()}, Decision.unchanged(points)

    def update(
        rng: np.random.Generator,
        state: SchedulerState,
        points: np.ndarray,
        fitness: np.ndarray,
        generation: int,
    ) -> tuple[SchedulerState, Decision]:
        state, decision = observe(rng, state, points, fitness, generation)
        replaced, parents = truncate(rng, fitness, config)
        rows = state["rows"][np.isfinite(state["rows"][:, 0])]
        # More threads are slower at this size, and their number would change the rounding.
        with threadpool_limits(1, "blas"):
            picks = _pick(rng, space, rows, generation + 1, fitness[parents])
        decision = decision.inherit(replaced, parents, picks)
        return state | {"start": fitness[decision.parent]}, decision

    return Scheduler(space, init, update, warm_up=observe)


def _pick(
    rng: np.random.Generator, space: Space, rows: np.ndarray, generation: int, starts: np.ndarray
) -> np.ndarray:
    """For each start fitness, the point with the highest upper bound on its gain."""
    if not (len(rows) and len(starts) and space):
        return rng.uniform(size=(len(starts), len(space)))
    if len(starts) > _MOST_PICKS:
        first, rest = np.split(starts, [_MOST_PICKS])
        picks = _pick(rng, space, rows, generation, first)
        return np.vstack([picks, _share(rng, space, picks, first, rest)])
    asked = np.column_stack([np.full(len(starts), generation), starts])
    contexts = _to_unit(np.concatenate([rows[:, :2], asked]))
    inputs, gains = np.hstack([contexts[: len(rows)], rows[:, 2:-1]]), rows[:, -1]
    targets = np.clip((gains - gains.mean()) / (gains.std() or 1), -2, 2)
    kernel = fit(inputs, targets)
    # Published implementations differ in this weight of the deviation.
    kappa = math.sqrt(0.2 + max(0, math.log(0.4 * len(rows))))

    def upper_bound(predict: Callable, context: np.ndarray, points: np.ndarray) -> np.ndarray:
        mean, deviation = predict(np.hstack([np.tile(context, (len(points), 1)), points]))
        return mean + kappa * deviation

    picked = inputs[:0]
    for context in contexts[len(rows) :]:
        predict = posterior(kernel, inputs, targets, pending=picked)
        point = _maximize(rng, space, partial(upper_bound, predict, context))
        picked = np.vstack([picked, [*context, *point]])
    return picked[:, 2:]


def _share(
    rng: np.random.Generator,
    space: Space,
    picks: np.ndarray,
    starts: np.ndarray,
    others: np.ndarray,
) -> np.ndarray:
    """Points for further clones, near the picks made for the same quantile of start fitness."""
    ranks = np.argsort(np.argsort(others, kind="stable"))
    shared = np.argsort(starts, kind="stable")[ranks * len(starts) // len(others)]
    return _snap(space, rng.normal(picks[shared], _SPREAD).clip(0, 1))


def _maximize(
    rng: np.random.Generator, space: Space, objective: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Samples the cube, then ever closer to the best point. Choices have no gradient to follow."""
    shape = (_PROPOSALS, len(space))
    proposals = _snap(space, rng.uniform(size=shape))
    for radius in _RADII:
        leader = proposals[objective(proposals).argmax()]
        proposals = _snap(space, np.vstack([leader, rng.normal(leader, radius, shape).clip(0, 1)]))
    return proposals[objective(proposals).argmax()]


def _snap(space: Space, points: np.ndarray) -> np.ndarray:
    """Gives all the points of one choice the same place, as they train alike."""
    snapped = points.copy()
    for i, dim in enumerate(space.values()):
        if isinstance(dim, Choices | WholeInterval):
            snapped[:, i] = dim.encode(dim.decode(points[:, i]))
    return snapped


def _to_unit(columns: np.ndarray) -> np.ndarray:
    spans = np.ptp(columns, axis=0)
    return (columns - columns.min(axis=0)) / np.where(spans > 0, spans, 1)


# The time-varying Gaussian process (Bogunovic et al. 2016). A row of inputs is a time t and then a
# place z, all scaled to [0, 1].


class Kernel(NamedTuple):
    """k = variance · exp(-|z - z'|² / length) · (1 - forgetting)^(|t - t'| / 2), plus noise."""

    variance: float
    length: float
    forgetting: float
    noise: float

    def __call__(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return self.at(*_gaps(rows, others))

    def at(self, lag: np.ndarray, distance: np.ndarray) -> np.ndarray:
        return self.variance * np.exp(lag / 2 * np.log1p(-self.forgetting) - distance / self.length)


START = Kernel(variance=1.0, length=1.0, forgetting=0.1, noise=0.1)
LOWEST = Kernel(variance=1e-2, length=1e-2, forgetting=1e-4, noise=1e-4)
HIGHEST = Kernel(variance=1e2, length=1e2, forgetting=0.5, noise=1e1)


def fit(inputs: np.ndarray, targets: np.ndarray) -> Kernel:
    """The kernel of the highest marginal likelihood."""
    lag, distance = _gaps(inputs, inputs)
    identity = np.eye(len(inputs))

    def loss_and_gradient(logarithms: np.ndarray) -> tuple[float, np.ndarray]:
        kernel = Kernel(*np.exp(logarithms))
        signal = kernel.at(lag, distance)
        factor = linalg.cho_factor(signal + kernel.noise * identity)
        inverse = linalg.cho_solve(factor, identity)
        weights = inverse @ targets
        loss = targets @ weights / 2 + np.log(np.diag(factor[0])).sum()
        # ∂loss = tr((K⁻¹ - ααᵀ) ∂K) / 2, with α = K⁻¹y.
        sensitivity = (inverse - np.outer(weights, weights)) / 2
        weighted = sensitivity * signal
        gradient = [
            weighted.sum(),
            np.vdot(weighted, distance) / kernel.length,
            np.vdot(weighted, lag) / 2 * kernel.forgetting / (kernel.forgetting - 1),
            np.trace(sensitivity) * kernel.noise,
        ]
        return loss, np.array(gradient)

    bounds = optimize.Bounds(np.log(LOWEST), np.log(HIGHEST))
    found = optimize.minimize(
        loss_and_gradient, np.log(START), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6
    )
    return Kernel(*np.exp(found.x))


def posterior(
    kernel: Kernel, inputs: np.ndarray, targets: np.ndarray, pending: np.ndarray
) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """The mean and the deviation at any rows.

    `pending` rows have no target yet, so they lower the deviation and leave the mean alone. They
    count as free of noise: RL's gains are so noisy that one more would hardly lower it.
    """
    known, seen = np.concatenate([inputs, pending]), len(inputs)
    noise = np.repeat([kernel.noise, _JITTER * kernel.variance], [seen, len(pending)])
    factor = linalg.cholesky(kernel(known, known) + np.diag(noise), lower=True)
    weights = linalg.cho_solve((factor[:seen, :seen], True), targets)

    def predict(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        covariance = kernel(known, rows)
        explained = np.square(linalg.solve_triangular(factor, covariance, lower=True)).sum(axis=0)
        return weights @ covariance[:seen], np.sqrt(np.maximum(kernel.variance - explained, 0))

    return predict


def _gaps(rows: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """|t - t'| and |z - z'|² of every pair."""
    return np.abs(rows[:, :1] - others[:, 0]), cdist(rows[:, 1:], others[:, 1:], "sqeuclidean")
