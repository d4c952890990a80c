"""What the evolvers that sample around a mean have in common."""

import jax
import jax.numpy as jnp

from evosweep.core.ranking import best_first
from evosweep.evolvers import InjectionOutcome, Scored


def mirrored_noise(key: jax.Array, count: int, size: int) -> jax.Array:
    """Standard normal rows, followed by their negatives. An odd count leaves one row unpaired."""
    noise = jax.random.normal(key, ((count + 1) // 2, size), jnp.float32)
    return jnp.concatenate([noise, -noise])[:count]


def offsets(scored: Scored, mean: jax.Array) -> jax.Array:
    """Each candidate's distance from the mean, and none for one that diverged."""
    return jnp.where(jnp.isfinite(scored.fitness)[:, None], scored.weights - mean, 0)


def elites(scored: Scored, count: int) -> Scored:
    """The fittest, best first."""
    order = best_first(scored.fitness)[:count]
    return Scored(scored.weights[order], scored.fitness[order])


def elites_with_injected(
    scored: Scored, injected: Scored, count: int, force: bool
) -> tuple[Scored, jax.Array]:
    """The fittest of all, the injected one included. With `force` it is at least the last."""
    rivals = elites(scored, count)
    earned = ~jnp.isfinite(rivals.fitness[-1]) | (injected.fitness > rivals.fitness[-1])
    with_injected = Scored(*(xs.at[-1].set(x) for xs, x in zip(rivals, injected, strict=True)))
    chosen = jax.tree.map(
        lambda a, b: jnp.where(earned | force, a, b), elites(with_injected, count), rivals
    )
    return chosen, jnp.where(
        earned,
        InjectionOutcome.ELITE,
        InjectionOutcome.SELECTED if force else InjectionOutcome.DISCARDED,
    )


def shares(by_rank: jax.Array, fitness: jax.Array) -> jax.Array:
    """The weights by rank, scaled to add up to 1 over the finite elites. All 0 if there is none."""
    weights = jnp.where(jnp.isfinite(fitness), by_rank.astype(jnp.float32), 0)
    return weights / jnp.maximum(weights.sum(), 1e-12)
