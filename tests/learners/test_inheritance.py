"""Clones, survivors and diverged members, in the learners' real states."""

import chex
import jax
import numpy as np
import pytest
from tiny import drive, job_of, slow_if, tiny, values

import evosweep
from evosweep.core.trees import all_finite, take

CLONE_0_INTO_3 = [0, 1, 2, 0]


@pytest.fixture(scope="module", params=slow_if(["ppo", "td3"], "td3"))
def job(request):
    return job_of(tiny(request.param, "devices=4", "learner.normalize_observations=true"))


def second_generation(job, parent, **changed):
    """The state before and after it, on the host."""
    state, _ = drive(job, values(job), 1)
    before = jax.tree.map(np.array, state)
    after, _ = drive(job, values(job, **changed), 1, state, first=2, parent=parent)
    return before, jax.device_get(after)


def weights(job, state, member):
    return job.learner.policy(take(state.members, member)).weights


def test_a_clone_takes_all_but_its_environments(job):
    state, _ = drive(job, values(job), 1)
    parent, own = (take(jax.device_get(state.members), member) for member in (0, 3))
    clone = job.learner.inherit(parent, own)
    [environments] = {"envs", "episodes"} & set(clone._fields)
    for name in set(clone._fields) - {environments}:
        chex.assert_trees_all_equal(getattr(clone, name), getattr(parent, name))
    chex.assert_trees_all_equal(getattr(clone, environments), getattr(own, environments))


def test_a_learning_rate_of_zero_freezes_the_parents_current_weights(job):
    before, after = second_generation(job, CLONE_0_INTO_3, lr=[1e-3, 0, 1e-3, 0])
    chex.assert_trees_all_equal(weights(job, after, 3), weights(job, before, 0))
    chex.assert_trees_all_equal(weights(job, after, 1), weights(job, before, 1))
    with pytest.raises(AssertionError):
        chex.assert_trees_all_equal(weights(job, after, 0), weights(job, before, 0))


def test_a_clone_has_its_own_randomness(job):
    _, after = second_generation(job, CLONE_0_INTO_3)
    with pytest.raises(AssertionError):
        chex.assert_trees_all_equal(weights(job, after, 3), weights(job, after, 0))


def test_a_diverged_member_poisons_nothing_and_is_cured_by_inheriting(job):
    state, (outcome,) = drive(job, values(job, lr=[1e-3, 1e-3, 1e-3, np.nan]), 1)
    assert np.isfinite(outcome.episodes.returns).all(1).tolist() == [True, True, True, False]
    assert jax.jit(all_finite)(jax.device_get(state.pool))

    state, (outcome,) = drive(job, values(job), 1, state, first=2, parent=CLONE_0_INTO_3)
    assert np.isfinite(outcome.episodes.returns).all()
    assert jax.jit(all_finite)(jax.device_get(state))


@pytest.mark.slow
def test_a_learning_rate_of_zero_holds_after_a_resume():
    overrides = tiny("ppo", "learner.lr=0", "population=1", "run_dir=run")
    networks = []
    for generations in (1, 3):
        evosweep.train([*overrides, f"generations={generations}"])
        arrays = evosweep.load_policy("run").get_weights()
        networks.append({name: x for name, x in arrays.items() if name.startswith("weights")})
    assert networks[0]
    chex.assert_trees_all_equal(*networks)
