import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy_envs

from evosweep import Box, Discrete, Env, Step
from evosweep.core.axes import Split
from evosweep.rl import rollout
from evosweep.rl.task import in_network_units

KEY = jax.random.key(0)


def homeward(key, obs, memory):
    return -jnp.sign(obs), memory


def test_episodes_start_afresh_and_end_on_their_true_last_observation():
    env = in_network_units(toy_envs.counter(steps=3))
    collect = jax.jit(
        lambda key: rollout.collect(key, env, homeward, rollout.start_many(key, env, 2), 9, Split())
    )
    _, steps, metrics = jax.device_get(collect(KEY))

    np.testing.assert_array_equal(steps.next_obs, steps.obs + 1)
    np.testing.assert_array_equal(np.floor(steps.obs[0, :, 0]), [0, 1, 2] * 3)
    assert len(np.unique(steps.obs[:, ::3])) == 6
    assert steps.done[0].tolist() == [False, False, True] * 3 and not steps.terminated.any()
    total, count = metrics["episode_return"]
    np.testing.assert_allclose([total, count], [steps.reward.sum(), 6], rtol=1e-6)


def test_playing_and_recording_agree_and_stop_at_the_end():
    env, keys = in_network_units(toy_envs.reach()), jax.random.split(KEY, 16)
    both = jax.vmap(lambda key: [f(key, env, homeward) for f in (rollout.play, rollout.record)])
    played, (recorded, steps) = jax.device_get(jax.jit(both)(keys))

    np.testing.assert_array_equal(played.lengths, steps.terminated.argmax(1) + 1)
    np.testing.assert_array_equal(played.lengths, recorded.lengths)
    expected = (steps.reward * (np.arange(8) < played.lengths[:, None])).sum(1)
    np.testing.assert_allclose([played.returns, recorded.returns], [expected] * 2, atol=1e-6)
    assert len(np.unique(played.lengths)) > 2


def test_a_diverged_episode_is_all_its_steps_and_no_others():
    done = np.array([[0, 1, 0, 0, 1, 0, 1, 0], [0, 0, 1, 1, 0, 0, 0, 1]], bool)
    reward = np.zeros((2, 8))
    reward[0, 4] = reward[1, 2] = reward[1, 7] = np.nan
    steps = rollout.Transition(None, None, reward, None, done, done)
    expected = [[0, 0, 1, 1, 1, 0, 0, 0], [1, 1, 1, 0, 1, 1, 1, 1]]
    np.testing.assert_array_equal(jax.jit(rollout.diverged)(steps), expected)


def test_random_actions_are_held_as_often_and_as_long_as_asked():
    env, chance, longest = in_network_units(toy_envs.reach()), 0.2, 4

    def own(key, obs, memory):
        return jnp.full(1, 7.0), memory

    def step(memory, key):
        action, memory = rollout.with_held_actions(own, env, chance, longest)(key, None, memory)
        return memory, action[0]

    keys = jax.random.split(KEY, 30_000)
    actions = np.asarray(jax.lax.scan(step, jnp.asarray(rollout.NOTHING_HELD), keys)[1])
    starts = np.flatnonzero(np.diff(actions, prepend=np.nan))
    lengths = np.diff(starts, append=len(actions))[actions[starts] != 7]

    # The floor of a log-uniform number from 1 to 4 is k with the chance log((k + 1) / k) / log 4.
    shares = np.diff(np.log([1, 2, 3, 4])) / np.log(4)
    np.testing.assert_allclose(np.bincount(lengths)[1:] / len(lengths), shares, atol=0.02)
    assert len(lengths) / (len(lengths) + (actions == 7).sum()) == pytest.approx(chance, abs=0.01)


def test_resetting_only_what_has_ended_changes_no_step_and_saves_most_resets():
    resets = []

    def reset(key):
        length = jax.random.randint(key, (), 1, 40)
        jax.debug.callback(resets.append, length)
        return length, jnp.ones(1) * length

    def step(key, left, action):
        return left - 1, Step(jnp.ones(1) * left, 0.0, left == 1)

    task = in_network_units(Env(reset, step, Box(0, 40, (1,)), Discrete(2), 30))

    def collected(differentiable):
        def collect(key):
            begun, act = rollout.start_many(key, task, 16), rollout.random_policy(task)
            return rollout.collect(key, task, act, begun, 32, Split(), differentiable)[:2]

        resets.clear()
        results = jax.device_get(jax.jit(jax.vmap(collect))(jax.random.split(jax.random.key(0))))
        jax.effects_barrier()
        return results, len(resets)

    (few, needed), (every, wasteful) = collected(False), collected(True)
    jax.tree.map(np.testing.assert_array_equal, few, every)
    assert few[1].done.sum() < needed < wasteful / 4
