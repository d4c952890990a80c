"""The only place that defines and orders fitness. It takes NumPy and JAX arrays alike."""

from collections.abc import Mapping
from typing import Any

Array = Any


def scores_of(episodes: Any) -> Array:
    """What each of the `Episodes` counts toward fitness: by default, its return."""
    return episodes.returns if episodes.fitness is None else episodes.fitness


def fitness_of(episodes: Any, dtype: Any = None) -> Array:
    """The mean score of `Episodes`, whose last axis is that of the episodes."""
    return scores_of(episodes).mean(-1, dtype=dtype)


def signed_fitness(name: str, totals: Mapping[str, Array], returns: Array) -> Array:
    """One of the totals, negated if its name is. An episode that diverged has none."""
    value = totals[name.removeprefix("-")] * (-1.0 if name.startswith("-") else 1.0)
    xp = value.__array_namespace__()
    return xp.where(xp.isfinite(returns), value, xp.nan)


def merit(fitness: Array, violation: Array | None) -> Array:
    """One number that orders rivals under constraints, for all that selects by one number.

    It is the fitness of those who keep them. The others lie below every fitness, by about its
    range: in the order of their violation, and where that is equal, of their fitness.
    """
    if violation is None or len(fitness) < 2:
        return fitness
    xp = fitness.__array_namespace__()
    is_finite = xp.isfinite(fitness)
    highest = xp.where(is_finite.any(), comparable(fitness).max(), 0)
    finite = xp.where(is_finite, fitness, highest)
    lowest = finite.min()
    unit = xp.maximum(highest - lowest, abs(lowest) / 100)  # so that rounding leaves a gap
    place = centered_ranks(-violation) + centered_ranks(fitness) / len(fitness)
    below = lowest - xp.where(unit > 0, unit, 1) * (1.5 - place)
    return xp.where(is_finite & (violation > 0), below, fitness)


def unless_violated(fitness: Array, violation: Array | None) -> Array:
    """The fitness that counts as reached. It is NaN where a constraint is broken."""
    xp = fitness.__array_namespace__()
    return fitness if violation is None else xp.where(violation > 0, xp.nan, fitness)


def comparable(fitness: Array) -> Array:
    """Fitness in which NaN and both infinities lose every comparison with a finite value."""
    xp = fitness.__array_namespace__()
    return xp.where(xp.isfinite(fitness), fitness, -xp.inf)


def best_first(fitness: Array) -> Array:
    """Indices from the fittest to the least fit. Ties keep their order."""
    return fitness.__array_namespace__().argsort(-comparable(fitness), stable=True)


def best(fitness: Array) -> Array:
    """Index of the fittest."""
    return comparable(fitness).argmax()


def centered_ranks(fitness: Array) -> Array:
    """From -½ for the least fit to ½ for the fittest. Ties share the mean of their ranks."""
    xp, values = fitness.__array_namespace__(), comparable(fitness)
    ordered = xp.sort(values)
    first, past_last = (xp.searchsorted(ordered, values, side=side) for side in ("left", "right"))
    return (first + past_last - 1) / (2 * (len(values) - 1)) - 0.5
