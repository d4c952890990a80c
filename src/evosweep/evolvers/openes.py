"""OpenES (Salimans et al. 2017): Adam ascends a gradient that is estimated from ranks."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from evosweep.core.learner import HyperValues
from evosweep.core.ranking import centered_ranks
from evosweep.core.settings import Hyperparameter
from evosweep.evolvers import (
    Evolver,
    EvolverConfig,
    InjectionOutcome,
    Scored,
    mirrored_noise,
    offsets,
    origin,
)
from evosweep.rl import optimizer

SETTINGS: dict[str, Any] = {}

_SMALLEST_DIVISOR = 1e-6  # for a sigma of 0, at which only updated candidates leave the mean


class State(NamedTuple):
    mean: jax.Array
    optimizer: optax.OptState


def hyperparameters(config: EvolverConfig) -> dict[str, Hyperparameter]:
    known = {
        "sigma": Hyperparameter(0.03),
        "es_lr": Hyperparameter(0.05),
        "weight_decay": Hyperparameter(0.005),
    }
    # At 1, an injection would erase the step that evolution has just taken.
    return known | ({"injection_step": Hyperparameter(0.5, maximum=1)} if config.injects else {})


def build(config: EvolverConfig, like: Any) -> Evolver:
    count = config.candidates

    def ask(key: jax.Array, state: State, hp: HyperValues) -> tuple[State, jax.Array, jax.Array]:
        noise = mirrored_noise(key, count, len(state.mean))
        return state, state.mean + hp["sigma"] * noise, origin("sampled", count)

    def tell(key: jax.Array, state: State, scored: Scored, hp: HyperValues) -> State:
        """Ascends Σ uᵢ·zᵢ / (Nσ), with zᵢ = (xᵢ - m)/σ and uᵢ the rank of xᵢ in [-½, ½]."""
        sigma = jnp.maximum(hp["sigma"], _SMALLEST_DIVISOR)
        noise = offsets(scored, state.mean) / sigma
        gradient = centered_ranks(scored.fitness) @ noise / (count * sigma)
        decayed = (1 - hp["es_lr"] * hp["weight_decay"]) * state.mean
        return State(*optimizer.descend(decayed, state.optimizer, -gradient, hp["es_lr"]))

    def inject(
        key: jax.Array, state: State, scored: Scored, injected: Scored, hp: HyperValues
    ) -> tuple[State, jax.Array]:
        """After its own step, the mean moves toward the injected candidate."""
        state, step = tell(key, state, scored, hp), hp["injection_step"]
        mean = state.mean + step * (injected.weights - state.mean)
        return state._replace(mean=mean), jnp.where(
            step > 0, InjectionOutcome.SELECTED, InjectionOutcome.DISCARDED
        )

    return Evolver(
        init=lambda starts: State(starts[0], optimizer.init(starts[0])),
        ask=ask,
        tell=tell,
        center=lambda state: state.mean,
        variance=lambda state, hp: hp["sigma"] ** 2,
        inject=inject,
    )
