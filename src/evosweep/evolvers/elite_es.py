"""An evolution strategy whose mean moves to a weighted mean of the best candidates."""

from typing import Any

import jax
import jax.numpy as jnp

from evosweep.core.learner import HyperValues
from evosweep.core.settings import Hyperparameter
from evosweep.evolvers import (
    Evolver,
    EvolverConfig,
    Scored,
    elites,
    elites_with_injected,
    mirrored_noise,
    offsets,
    origin,
    shares,
)

SETTINGS = {"elite_fraction": 0.25, "force_injection": False}


def hyperparameters(config: EvolverConfig) -> dict[str, Hyperparameter]:
    return {"sigma": Hyperparameter(0.02)}


def build(config: EvolverConfig, like: Any) -> Evolver:
    """The state is the mean."""
    count, kept = config.candidates, config.elites

    def ask(
        key: jax.Array, mean: jax.Array, hp: HyperValues
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        noise = mirrored_noise(key, count, len(mean))
        return mean, mean + hp["sigma"] * noise, origin("sampled", count)

    def move(mean: jax.Array, best: Scored) -> jax.Array:
        """m + Σ wᵢ·(xᵢ - m) over the best K, with wᵢ ∝ ln(K + ½) - ln i."""
        by_rank = jnp.log((kept + 0.5) / jnp.arange(1, kept + 1))
        return mean + shares(by_rank, best.fitness) @ offsets(best, mean)

    def inject(
        key: jax.Array, mean: jax.Array, scored: Scored, injected: Scored, hp: HyperValues
    ) -> tuple[jax.Array, jax.Array]:
        best, outcome = elites_with_injected(scored, injected, kept, bool(config.force_injection))
        return move(mean, best), outcome

    return Evolver(
        init=lambda starts: starts[0],
        ask=ask,
        tell=lambda key, mean, scored, hp: move(mean, elites(scored, kept)),
        center=lambda mean: mean,
        variance=lambda mean, hp: hp["sigma"] ** 2,
        inject=inject,
    )
