"""A step's info, the metrics of an episode, the training reward and its scale, by definition."""

import copy
import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy_envs
from hypothesis import given
from hypothesis import strategies as st

from evosweep import InputError, Step
from evosweep.core.goal import Goal
from evosweep.core.space import Interval, SignedInterval
from evosweep.envs._contract import check_contract
from evosweep.rl import normalizer, rollout
from evosweep.rl.task import in_network_units

KEY = jax.random.key(0)
HOW = {"final": "last", "average": "mean", "parts_peak": "max"}


def half(key, obs, memory):
    return jnp.full(1, 0.5), memory


def changing_steps(env, change):
    def step(key, state, action):
        state, result = env.step(key, state, action)
        return state, change(result)

    return dataclasses.replace(env, step=step)


def test_a_step_unpacks_into_four_values_and_keeps_its_info():
    step = Step(1.0, 2.0, False, info={"a": 3.0})
    obs, reward, terminated, truncated = step
    assert (obs, reward, terminated, truncated) == (1, 2, False, False) == Step(*step)
    assert Step(**step._asdict()).info == {} and Step(1, 2, False).info == {}
    copies = step._replace(reward=5), copy.deepcopy(step), pickle.loads(pickle.dumps(step))
    assert [each.info for each in (*copies, jax.jit(lambda x: x)(step))] == [{"a": 3}] * 4


def test_each_metric_is_reduced_as_asked_and_fitness_may_be_a_negative():
    task = in_network_units(toy_envs.ledger(), Goal(fitness="-parts_peak", metrics=HOW))
    both = jax.jit(lambda: (rollout.play(KEY, task, half), rollout.record(KEY, task, half)[0]))
    for played in both():
        expected = {"push": 1.5, "entropy": 6, "total": 6, "final": 3, "average": 2}
        assert played.metrics == expected | {"parts/peak": -1}
        assert (played.returns, played.fitness) == (-1.5, 1)


def test_an_episode_that_diverges_has_no_fitness_whatever_its_metric():
    env = changing_steps(toy_envs.ledger(), lambda step: step._replace(reward=jnp.nan))
    played = rollout.play(KEY, in_network_units(env, Goal(fitness="total")), half)
    assert played.metrics["total"] == 1 and np.isnan(played.fitness)


def test_a_metric_of_nan_ends_an_episode_only_if_it_is_learned_from():
    env = changing_steps(toy_envs.ledger(), lambda step: step._replace(info={"odd": jnp.nan}))
    tasks = in_network_units(env), in_network_units(env, weights=["reward.odd"])
    assert [int(rollout.play(KEY, task, half).lengths) for task in tasks] == [3, 1]


def test_the_training_reward_is_the_weighted_sum():
    hp = {"reward.total": -2.0, "reward.task": 10.0, "reward.push": 0.5}
    task = in_network_units(toy_envs.ledger(), weights=hp)
    _, steps = jax.jit(lambda: rollout.record(KEY, task, half))()
    assert steps.reward.tolist() == [-0.5] * 3
    found = task.training_reward(steps.reward, steps.terms, hp)
    assert found.tolist() == [10 * -0.5 + 0.5 * 0.5 - 2 * time for time in (1, 2, 3)]


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"where": jnp.zeros(2)}, r"info\['where'\] as shape \(2,\)"),
        ({"phase": "landing"}, "phase"),
        ([1.0], "must be a dictionary"),
    ],
)
def test_an_info_that_is_not_of_scalars_is_refused(info, message):
    with pytest.raises(InputError, match=message):
        check_contract(changing_steps(toy_envs.ledger(), lambda step: step._replace(info=info)))


def test_a_name_that_could_mean_two_things_is_refused():
    info = {"a/b": 1, "a b": 2, "task": 3}
    env = changing_steps(toy_envs.ledger(), lambda step: step._replace(info=info))
    for weight in ("reward.a_b", "reward.task"):
        with pytest.raises(InputError, match=f"{weight}: .*could"):
            in_network_units(env, weights=[weight])
    assert in_network_units(env, Goal(fitness="a/b")).fitness == "a/b"


update = jax.jit(normalizer.update_reward_scale)


@given(st.integers(0, 1000), st.sampled_from([1e-6, 1e-3, 1, 1e3, 1e12]))
def test_the_typical_reward_is_the_same_in_any_units_and_batches(seed, unit):
    rewards = np.random.default_rng(seed).normal(size=(3, 50, 2)) * [1, 0]
    scale = normalizer.init_reward_scale(2)
    for batch in rewards:
        scale = update(scale, np.vstack([unit * batch, [np.nan, 1]]))
    typical = (rewards[..., 0] ** 2).sum() / np.abs(rewards[..., 0]).sum()
    np.testing.assert_allclose(scale.typical, [unit * typical, 0], rtol=1e-4)


def test_a_sparse_reward_has_its_size_at_once_and_an_outlier_hardly_counts():
    zeros = np.zeros((51, 2))
    scale = update(normalizer.init_reward_scale(2), zeros)
    assert normalizer.typical_sum(scale, np.ones(2)) == 1
    scale = update(scale, np.vstack([[1000, -2], zeros[1:]]))
    assert normalizer.typical_sum(scale, np.array([1, -3])) == 1006
    steady = normalizer.RewardScale(np.ones(2), np.full(2, 1e4))
    assert update(steady, np.vstack([[1e30, 1], zeros[1:]])).typical[0] < 1.1


def test_a_search_crosses_zero_and_a_log_scale_can_be_negative():
    signed = SignedInterval(low=-1, high=1)
    moved = signed.decode(signed.perturb(signed.encode([0.1, 0, -0.95]), [0.8, 1.2, 0.8]))
    np.testing.assert_allclose(moved, [-0.1, 0.2, -1])
    penalty = Interval(low=-10, high=-0.1, scale="log")
    np.testing.assert_allclose(penalty.decode([0, 0.5, 1]), [-10, -1, -0.1])
    np.testing.assert_allclose(penalty.decode(penalty.perturb(0.5, 1.2)), -1.2)
