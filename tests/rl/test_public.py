"""`evosweep.rl`, as a learner of the user's own calls it."""

import doctest
import functools

import jax
import numpy as np
import pytest
import toy_envs

from evosweep import InputError, rl

KEY = jax.random.key(0)


def test_collecting_goes_on_across_calls_and_episodes():
    env = toy_envs.counter(steps=3)

    @jax.jit
    def collect(episodes):
        return rl.collect(KEY, env, lambda key, obs: obs, episodes, steps=2)

    episodes, first, _ = collect(jax.jit(lambda: rl.start(KEY, env, 5))())
    _, second, metrics = jax.device_get(collect(episodes))
    obs = np.concatenate([first.obs, second.obs], 1)[..., 0]
    np.testing.assert_array_equal(np.floor(obs), [[0, 1, 2, 0]] * 5)
    assert second.done.tolist() == [[True, False]] * 5 and not second.terminated.any()
    assert metrics["episode_return"].result() == pytest.approx(obs[:, :3].sum(1).mean())


def test_playing_gives_the_return_of_the_policy():
    played = jax.jit(lambda: rl.play(KEY, toy_envs.bandit(), lambda key, obs: obs / 4, 3))()
    assert played.returns.tolist() == [0.25] * 3


def test_advantages_bootstrap_only_after_a_time_limit_and_leave_out_a_step_that_diverged():
    reward = np.array([[1, 1], [1, 1], [1, np.nan]])
    terminated = np.array([[False, False], [False, True], [False, True]])
    steps = rl.Transition(None, None, reward, None, terminated, np.array([[False, True]] * 3))
    values, next_values = np.full((3, 2), 2.0), np.array([[4, 4], [4, 4], [4, np.nan]])
    found = jax.jit(rl.advantages)(steps, values, next_values, 0.5, 0.5)
    # δ = 1 + 4/2 - 2 = 1, or 1 - 2 after termination. The first step adds a quarter of the second.
    assert found.tolist() == [[1.25, 1], [0.75, -1], [1, 0]]
    with pytest.raises(InputError, match=r"shape \(3, 2\), .* got \(3, 2, 1\)"):
        rl.advantages(steps, values[..., None], next_values, 0.5, 0.5)


def test_a_bad_layer_is_refused():
    with pytest.raises(InputError, match=r"^hidden_sizes"):
        rl.policy_network(toy_envs.reach(), hidden_sizes=[0])


@pytest.mark.slow
def test_the_examples_in_the_reference_print_what_they_show():
    names = {"rl": rl, "jax": jax, "functools": functools, "env": toy_envs.reach(), "key": KEY}
    in_order = rl.Network, rl.policy_network, rl.value_network, rl.start, rl.collect
    text = "\n".join(x.__doc__ for x in (*in_order, rl.Transition, rl.advantages, rl.play))
    result = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(text, names, "", "", 0)
    )
    assert result.attempted and not result.failed
