"""Strategies from evosax, chosen with `learner.strategy`. They take no injection."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax

from evosweep.core.errors import InputError, suggest
from evosweep.core.learner import HyperValues
from evosweep.core.settings import Hyperparameter
from evosweep.core.trees import select
from evosweep.evolvers import Evolver, EvolverConfig, Scored, origin

SETTINGS = {"strategy": "Sep_CMA_ES", "initial_sigma": 0.05}

# Not Rm_ES, which fails to solve a sphere function.
_SELF_ADAPTING = ("CMA_ES", "Sep_CMA_ES", "CR_FM_NES", "LM_MA_ES", "MA_ES", "SimpleES")
_WITH_OPTIMIZER = ("ARS", "Open_ES")


def hyperparameters(config: EvolverConfig) -> dict[str, Hyperparameter]:
    return {"es_lr": Hyperparameter(0.02)} if _name(config) in _WITH_OPTIMIZER else {}


def build(config: EvolverConfig, like: Any) -> Evolver:
    size = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(like))
    strategy, params = _strategy(config, size)

    def ask(key: jax.Array, state: Any, hp: HyperValues) -> tuple[Any, jax.Array, jax.Array]:
        candidates, state = strategy.ask(key, state, params)
        return state, candidates, origin("sampled", config.candidates)

    def tell(key: jax.Array, state: Any, scored: Scored, hp: HyperValues) -> Any:
        # evosax minimizes, and some strategies compute with the values: diverged is just the worst.
        finite = jnp.isfinite(scored.fitness)
        worst = jnp.where(finite, scored.fitness, jnp.inf).min()
        cost = -jnp.where(finite, scored.fitness, worst - 1e-3 * (1 + jnp.abs(worst)))
        told, _ = strategy.tell(key, scored.weights, cost, state, params)
        if "es_lr" in hp:  # applied here to a step of length 1, so that it can be traced
            told = told.replace(mean=state.mean + hp["es_lr"] * (told.mean - state.mean))
        return select(finite.any(), told, state)

    return Evolver(
        # evosax computes in the default precision, which is double under JAX_ENABLE_X64.
        init=lambda starts: strategy.init(jax.random.key(0), starts[0].astype(float), params),
        ask=ask,
        tell=tell,
        center=lambda state: state.mean,
        variance=lambda state, hp: jnp.mean(state.std**2),
    )


def _name(config: EvolverConfig) -> str:
    names = {name.lower(): name for name in (*_SELF_ADAPTING, *_WITH_OPTIMIZER)}
    asked = str(config.strategy)
    if asked.lower() not in names:
        hint = suggest(asked, names.values())
        raise InputError(f"learner.strategy: there is no '{asked}'. {hint}")
    return names[asked.lower()]


def _strategy(config: EvolverConfig, size: int) -> tuple[Any, Any]:
    try:
        import evosax.algorithms
    except ModuleNotFoundError:
        raise InputError(
            "learner.evolver: evosax is not installed. Run: pip install 'evosweep[evosax]'"
        ) from None

    if config.candidates % 2 or config.candidates < 4:
        raise InputError(
            f"learner.candidates: evosax needs an even number from 4, got {config.candidates}."
        )
    make, shape = getattr(evosax.algorithms, _name(config)), (config.candidates, jnp.zeros(size))
    if _name(config) in _WITH_OPTIMIZER:
        sigma = optax.constant_schedule(config.initial_sigma)
        strategy = make(*shape, optimizer=optax.adam(1.0), std_schedule=sigma)
        return strategy, strategy.default_params
    strategy = make(*shape)
    return strategy, strategy.default_params.replace(std_init=config.initial_sigma)
