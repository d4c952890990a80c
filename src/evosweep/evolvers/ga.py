"""The genetic algorithm of Khadka and Tumer (2018): elites, tournaments, crossover and mutation."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evosweep.core.learner import HyperValues
from evosweep.core.ranking import best_first
from evosweep.core.settings import Hyperparameter
from evosweep.core.trees import select
from evosweep.evolvers import Evolver, EvolverConfig, InjectionOutcome, Scored, origin

SETTINGS = {"elite_fraction": 0.2}

TOURNAMENT_SIZE = 3
RARE_MUTATION_SHARE = 0.05  # of the mutated weights, once for leaps and once for redraws
LEAP_STRENGTH = 10.0
BIAS_SIZE = 0.1  # a bias starts at 0, and so mutates as if it were at least this large


class State(NamedTuple):
    parents: jax.Array  # the elites, best first, and then the winners of tournaments
    selected: jax.Array  # false until the first `tell`


def hyperparameters(config: EvolverConfig) -> dict[str, Hyperparameter]:
    return {
        "mutation_fraction": Hyperparameter(0.1, maximum=1),
        "mutation_strength": Hyperparameter(0.1),
        "crossover_probability": Hyperparameter(0.0, maximum=1),
    }


def build(config: EvolverConfig, like: Any) -> Evolver:
    count, kept = config.candidates, min(config.elites, config.candidates - 1)

    def ask(key: jax.Array, state: State, hp: HyperValues) -> tuple[State, jax.Array, jax.Array]:
        cross_key, mutate_key = jax.random.split(key)
        genes = _genes(like)
        crossed = _cross(cross_key, state.parents[kept:], genes, hp)
        children = _mutate(mutate_key, crossed, genes, hp)
        is_elite = state.selected & (jnp.arange(count) < kept)
        origins = jnp.where(is_elite, origin("elite", count), origin("sampled", count))
        return state, jnp.concatenate([state.parents[:kept], children]), origins

    def choose(key: jax.Array, fitness: jax.Array) -> jax.Array:
        """The indices of the next parents, among the candidates of finite fitness."""
        finite = jnp.maximum(jnp.isfinite(fitness).sum(), 1)
        winners = jax.random.randint(key, (count - kept, TOURNAMENT_SIZE), 0, finite).min(1)
        return best_first(fitness)[jnp.concatenate([jnp.arange(kept) % finite, winners])]

    def tell(key: jax.Array, state: State, scored: Scored, hp: HyperValues) -> State:
        chosen = State(scored.weights[choose(key, scored.fitness)], jnp.array(True))
        return select(jnp.isfinite(scored.fitness).any(), chosen, state)

    def inject(
        key: jax.Array, state: State, scored: Scored, injected: Scored, hp: HyperValues
    ) -> tuple[State, jax.Array]:
        """The injected candidate takes the place of the worst candidate."""
        worst = best_first(scored.fitness)[-1]
        scored = Scored(*(xs.at[worst].set(x) for xs, x in zip(scored, injected, strict=True)))
        is_injected = choose(key, scored.fitness) == worst
        outcome = jnp.select(
            [is_injected[:kept].any(), is_injected.any()],
            [InjectionOutcome.ELITE, InjectionOutcome.SELECTED],
            InjectionOutcome.DISCARDED,
        )
        return tell(key, state, scored, hp), outcome

    return Evolver(
        init=lambda starts: State(starts, jnp.array(False)),
        ask=ask,
        tell=tell,
        center=lambda state: state.parents[0],
        variance=lambda state, hp: state.parents.var(0).mean(),
        inject=inject,
    )


class _Genes(NamedTuple):
    """What each of the flat weights is."""

    neuron: jax.Array  # the number of the neuron that it feeds, or is the bias of
    neurons: int
    least_size: jax.Array  # for its mutations


def _genes(like: Any) -> _Genes:
    """The arrays of one layer have its neurons on their last axis."""
    firsts: dict[Any, int] = {}
    numbers, sizes, neurons = [], [], 0
    for path, leaf in jax.tree.leaves_with_path(like):
        width = math.prod(leaf.shape[-1:])
        layer = path[:-1], width
        if layer not in firsts:
            firsts[layer], neurons = neurons, neurons + width
        numbers.append(firsts[layer] + jnp.arange(leaf.size) % width)
        sizes.append(jnp.full(leaf.size, 0 if leaf.ndim > 1 else BIAS_SIZE, leaf.dtype))
    return _Genes(jnp.concatenate(numbers), neurons, jnp.concatenate(sizes))


def _cross(key: jax.Array, parents: jax.Array, genes: _Genes, hp: HyperValues) -> jax.Array:
    """A crossed child takes each neuron's incoming weights and bias from either of two parents."""
    child_key, neuron_key = jax.random.split(key)
    crossed = jax.random.bernoulli(child_key, hp["crossover_probability"], (len(parents), 1))
    from_mate = jax.random.bernoulli(neuron_key, 0.5, (len(parents), genes.neurons))
    # Tournaments are independent, so the next winner is a random mate.
    return jnp.where(crossed & from_mate[:, genes.neuron], jnp.roll(parents, 1, 0), parents)


def _mutate(key: jax.Array, weights: jax.Array, genes: _Genes, hp: HyperValues) -> jax.Array:
    """Most mutations are small against the weight itself. A few leap, and a few redraw it."""
    pick_key, noise_key = jax.random.split(key)
    draw = jax.random.uniform(pick_key, weights.shape)
    noise = jax.random.normal(noise_key, weights.shape, weights.dtype)
    rare = RARE_MUTATION_SHARE * hp["mutation_fraction"]
    strength = jnp.where(draw < 2 * rare, LEAP_STRENGTH, hp["mutation_strength"])
    size = jnp.maximum(jnp.abs(weights), genes.least_size)
    mutated = jnp.where(draw < rare, noise, weights + strength * size * noise)
    return jnp.where(draw < hp["mutation_fraction"], mutated, weights)
