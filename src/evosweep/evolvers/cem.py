"""The cross-entropy method with a diagonal covariance, as in Pourchot and Sigaud (2019)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evosweep.core.learner import HyperValues
from evosweep.core.settings import Hyperparameter
from evosweep.core.trees import select
from evosweep.evolvers import (
    Evolver,
    EvolverConfig,
    Scored,
    elites,
    elites_with_injected,
    offsets,
    origin,
    shares,
)

SETTINGS = {"elite_fraction": 0.5, "initial_sigma": 1e-3**0.5, "force_injection": False}


class State(NamedTuple):
    mean: jax.Array
    variance: jax.Array
    extra_variance: jax.Array  # keeps the search from collapsing early


def hyperparameters(config: EvolverConfig) -> dict[str, Hyperparameter]:
    return {
        "variance_floor": Hyperparameter(1e-5),
        "variance_decay": Hyperparameter(0.95, maximum=1),
    }


def build(config: EvolverConfig, like: Any) -> Evolver:
    count, kept = config.candidates, config.elites

    def init(starts: jax.Array) -> State:
        variance = jnp.square(jnp.float32(config.initial_sigma))
        return State(starts[0], jnp.full_like(starts[0], variance), variance)

    def ask(key: jax.Array, state: State, hp: HyperValues) -> tuple[State, jax.Array, jax.Array]:
        noise = jax.random.normal(key, (count, len(state.mean)), state.mean.dtype)
        return state, state.mean + jnp.sqrt(state.variance) * noise, origin("sampled", count)

    def refit(state: State, best: Scored, hp: HyperValues) -> State:
        """Over the best K, with wᵢ ∝ ln((K + 1)/i): m' = Σ wᵢ·xᵢ, and v' = Σ wᵢ·(xᵢ - m)² + ε.

        The variance is taken around the old mean, so it grows along a direction of progress.
        Unlike in the code of CEM-RL's authors, it is not divided by the number of elites.
        """
        weights = shares(jnp.log((kept + 1) / jnp.arange(1, kept + 1)), best.fitness)
        steps, decay = offsets(best, state.mean), hp["variance_decay"]
        extra = decay * state.extra_variance + (1 - decay) * hp["variance_floor"]
        fitted = State(state.mean + weights @ steps, weights @ steps**2 + extra, extra)
        return select(jnp.isfinite(best.fitness[0]), fitted, state)

    def inject(
        key: jax.Array, state: State, scored: Scored, injected: Scored, hp: HyperValues
    ) -> tuple[State, jax.Array]:
        best, outcome = elites_with_injected(scored, injected, kept, bool(config.force_injection))
        return refit(state, best, hp), outcome

    return Evolver(
        init=init,
        ask=ask,
        tell=lambda key, state, scored, hp: refit(state, elites(scored, kept), hp),
        center=lambda state: state.mean,
        variance=lambda state, hp: state.variance.mean(),
        inject=inject,
    )
