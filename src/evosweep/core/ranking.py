"""The only place that defines and orders fitness. It takes NumPy and JAX arrays alike."""

from typing import Any

Array = Any


def scores_of(episodes: Any) -> Array:
    """What each of the `Episodes` counts toward fitness: by default, its return."""
    return episodes.returns if episodes.fitness is None else episodes.fitness


def fitness_of(episodes: Any, dtype: Any = None) -> Array:
    """The mean score of `Episodes`, whose last axis is that of the episodes."""
    return scores_of(episodes).mean(-1, dtype=dtype)


def champion(fitness: Array) -> int:
    """The member that leads a generation. Without a race, the last one's is the run's result."""
    return int(best(fitness))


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
