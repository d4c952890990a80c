import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evosweep.core.trees import all_finite
from evosweep.evolvers import EvolverConfig, InjectionOutcome, Scored

OURS = ["openes", "elite_es", "cem", "ga"]
STRATEGIES = ["CMA_ES", "Sep_CMA_ES", "ARS"]
OTHER_STRATEGIES = ["CR_FM_NES", "LM_MA_ES", "MA_ES", "SimpleES", "Open_ES"]
KEY = jax.random.key(0)
OPTIMUM = np.linspace(-1, 1, 6, dtype="f4")


class Injecting(EvolverConfig):
    injects = True


def compiled(evolver):
    """One compilation for each function, instead of one for each of its operations."""
    names = "ask", "tell", *(["inject"] if evolver.inject else [])
    return dataclasses.replace(evolver, **{name: jax.jit(getattr(evolver, name)) for name in names})


@functools.cache
def make(name, candidates=16, shape=(2, 3), **settings):
    chosen = dict(evolver=name) if name in OURS else dict(evolver="evosax", strategy=name)
    config = Injecting(candidates=candidates, **chosen, **settings)
    hp = {name: jnp.float32(x.default) for name, x in config.evolver_hyperparameters().items()}
    return compiled(config.build_evolver({"kernel": jnp.zeros(shape)})), hp


def scored(weights, fitness):
    return Scored(jnp.array(weights, float), jnp.array(fitness, float))


@pytest.mark.parametrize(
    "name",
    [*OURS, *STRATEGIES, *(pytest.param(s, marks=pytest.mark.slow) for s in OTHER_STRATEGIES)],
)
def test_it_solves_a_sphere_even_with_nan_fitness(name):
    evolver, hp = make(name, shape=(2, 10))
    optimum = jnp.linspace(-1, 1, 20)

    def solve(share_of_nan):
        def step(state, key):
            ask_key, nan_key, tell_key = jax.random.split(key, 3)
            state, candidates, _ = evolver.ask(ask_key, state, hp)
            fitness = -((candidates - optimum) ** 2).sum(1)
            fitness = jnp.where(
                jax.random.bernoulli(nan_key, share_of_nan, (16,)), jnp.nan, fitness
            )
            return evolver.tell(tell_key, state, Scored(candidates, fitness), hp), None

        start = evolver.init(0.1 * jax.random.normal(KEY, (16, 20)))
        center = evolver.center(jax.lax.scan(step, start, jax.random.split(KEY, 600))[0])
        return ((center - optimum) ** 2).sum() / (optimum**2).sum()

    clean, some_nan, all_nan = map(jax.jit(solve), (0.0, 0.1, 1.0))
    assert clean < 0.01 and some_nan < 0.05 and np.isfinite(all_nan)


@pytest.mark.parametrize("name", OURS)
@given(st.lists(st.sampled_from([np.nan, np.inf, -np.inf, 0, 1, 2]), min_size=6, max_size=6))
def test_a_diverged_candidate_leaves_no_trace(name, fitness):
    evolver, hp = make(name, 6)
    weights = np.where(np.isfinite(fitness)[:, None], np.eye(6), np.nan)
    told = evolver.tell(KEY, evolver.init(jnp.zeros((6, 6))), scored(weights, fitness), hp)
    assert all_finite(told)


@pytest.mark.parametrize("name", ["openes", "elite_es"])
def test_samples_are_mirrored_and_spread_by_sigma(name):
    evolver, hp = make(name, 2000)
    _, candidates, _ = evolver.ask(KEY, evolver.init(OPTIMUM[None]), hp | {"sigma": 0.3})
    np.testing.assert_allclose(candidates[:1000] - OPTIMUM, OPTIMUM - candidates[1000:], atol=1e-6)
    assert np.std(candidates - OPTIMUM) == pytest.approx(0.3, rel=0.03)


POINTS = np.random.default_rng(0).normal(size=(4, 6))
FITNESS = [1, 7, 3, -2]  # the order is 1, 2, 0, 3


def told(name, injected_fitness=None, **settings):
    evolver, hp = make(name, 4, **settings)
    state, rivals = evolver.init(jnp.tile(OPTIMUM, (4, 1))), scored(POINTS, FITNESS)
    if injected_fitness is None:
        return evolver.tell(KEY, state, rivals, hp)
    return evolver.inject(KEY, state, rivals, scored(np.full(6, 9), injected_fitness), hp)


def test_openes_takes_a_step_of_adam_along_the_ranks():
    gradient = (np.array([1, 3, 2, 0]) / 3 - 0.5) @ (POINTS - OPTIMUM) / 0.03 / (4 * 0.03)
    state = told("openes")
    np.testing.assert_allclose(state.optimizer.mu, -0.1 * gradient, rtol=1e-4)
    expected = OPTIMUM * (1 - 0.05 * 0.005) + 0.05 * np.sign(gradient)
    np.testing.assert_allclose(state.mean, expected, atol=1e-5)


def test_openes_moves_toward_a_injected_candidate_after_its_own_step():
    state, outcome = told("openes", injected_fitness=0)
    np.testing.assert_allclose(state.mean, (told("openes").mean + 9) / 2, rtol=1e-6)
    assert outcome == InjectionOutcome.SELECTED


@pytest.mark.parametrize(
    ("injected_fitness", "force", "elites", "expected_outcome"),
    [
        (8, False, [np.full(6, 9), POINTS[1]], InjectionOutcome.ELITE),
        (5, True, [POINTS[1], np.full(6, 9)], InjectionOutcome.ELITE),
        (2, False, [POINTS[1], POINTS[2]], InjectionOutcome.DISCARDED),
        (2, True, [POINTS[1], np.full(6, 9)], InjectionOutcome.SELECTED),
    ],
)
def test_elite_es_moves_to_its_elites(injected_fitness, force, elites, expected_outcome):
    mean, outcome = told("elite_es", injected_fitness, elite_fraction=0.5, force_injection=force)
    weights = np.log(2.5) - np.log([1, 2])
    np.testing.assert_allclose(mean, np.average(elites, 0, weights), atol=1e-5)
    assert outcome == expected_outcome


def test_cem_fits_its_variance_around_the_old_mean():
    state, elites, weights = told("cem"), POINTS[[1, 2]], np.log([3, 1.5])
    np.testing.assert_allclose(state.mean, np.average(elites, 0, weights), atol=1e-6)
    variance = np.average((elites - OPTIMUM) ** 2, 0, weights) + 0.95 * 1e-3 + 0.05 * 1e-5
    np.testing.assert_allclose(state.variance, variance, rtol=1e-5)


def test_the_ga_keeps_its_elites_and_holds_tournaments_of_three():
    evolver, hp = make("ga", 2000)
    rank = np.arange(2000.0)
    weights = jnp.tile(rank[:, None], (1, 6))
    state = evolver.tell(KEY, evolver.init(weights), scored(weights, -rank), hp)
    np.testing.assert_array_equal(evolver.ask(KEY, state, hp)[1][:400], weights[:400])
    assert state.parents[400:].mean() == pytest.approx(2000 / 4, rel=0.05)  # the least of three


def test_the_ga_mutates_a_tenth_of_each_matrix():
    config = EvolverConfig(evolver="ga", candidates=101, elite_fraction=0.01)
    evolver = config.build_evolver({"bias": jnp.zeros(10), "kernel": jnp.zeros((100, 10))})
    _, children, _ = jax.jit(evolver.ask)(
        KEY, evolver.init(jnp.full((101, 1010), 1e3)), make("ga")[1]
    )
    matrix = np.array(children[1:, 10:])
    mutated = matrix[matrix != 1e3]
    redrawn, near = np.abs(mutated) < 6, np.abs(mutated - 1e3) < 500
    assert len(mutated) / matrix.size == pytest.approx(0.1, rel=0.05)
    assert (redrawn.mean(), near.mean()) == pytest.approx((0.05, 0.9), abs=0.01)
    assert np.median(np.abs(mutated[near] - 1e3)) == pytest.approx(0.6745 * 100, rel=0.05)
    assert np.std(mutated[~near & ~redrawn]) == pytest.approx(1e4, rel=0.1)


def test_the_ga_moves_a_bias_away_from_zero():
    config = EvolverConfig(evolver="ga", candidates=101, elite_fraction=0.01)
    evolver = config.build_evolver({"bias": jnp.zeros(1000), "kernel": jnp.zeros((1, 1000))})
    _, children, _ = jax.jit(evolver.ask)(KEY, evolver.init(jnp.zeros((101, 2000))), make("ga")[1])
    biases = np.array(children[1:, :1000])
    assert (biases != 0).mean() == pytest.approx(0.1, rel=0.05)
    # Nine in ten move by 0.1 × 0.1 × a standard normal, so the median is that at its 5/9 quantile.
    assert np.median(np.abs(biases[biases != 0])) == pytest.approx(0.01 * 0.765, rel=0.05)


def test_the_ga_crosses_whole_neurons():
    layer = {"bias": jnp.zeros(40), "kernel": jnp.zeros((4, 40))}
    evolver = EvolverConfig(evolver="ga", candidates=4).build_evolver({"layer": layer})
    parents = jnp.tile(jnp.arange(4.0)[:, None], (1, 200))
    hp = make("ga")[1] | {"crossover_probability": 1.0, "mutation_fraction": 0.0}
    child = jax.jit(evolver.ask)(KEY, evolver.init(parents), hp)[1][-1].reshape(5, 40)
    assert (child == child[0]).all() and len(np.unique(child)) == 2


def test_a_injected_candidate_of_the_ga_replaces_the_worst():
    state, outcome = told("ga", injected_fitness=8)
    assert outcome == InjectionOutcome.ELITE and (state.parents[0] == 9).all()
    assert not np.isin(POINTS[3].astype("f4"), state.parents).any()
    state, outcome = told("ga", injected_fitness=-5)
    assert outcome == (
        InjectionOutcome.SELECTED if (state.parents == 9).any() else InjectionOutcome.DISCARDED
    )
