"""A simulator under `jit` and `vmap` gives what it gives in a plain loop."""

from functools import cache, partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from simulators.playing import task_of
from tiny import slow_if
from toy_simulators import walk

from evosweep import RunError
from evosweep.core.axes import Split
from evosweep.rl import rollout
from evosweep.simulators import callback
from evosweep.simulators.simulator import using


def toward(gain):
    return lambda key, obs, memory: (jnp.clip(-gain * obs[:1], -1, 1), memory)


def collected(task, rollouts=2):
    """Transitions of shape `[2 members, 3 environments, steps]`."""

    def member(key, gain):
        def collect(episodes, key):
            episodes, steps, _ = rollout.collect(key, task, toward(gain), episodes, 9, Split())
            return episodes, steps

        first = rollout.start_many(key, task, 3)
        _, steps = jax.lax.scan(collect, first, jax.random.split(key, rollouts))
        return jax.tree.map(lambda x: jnp.concatenate(list(x), 1), steps)

    keys = jax.random.split(jax.random.key(0), 2)
    with using(task):
        steps = jax.device_get(jax.jit(jax.vmap(member))(keys, jnp.array([0.1, 3])))
        return steps, sum(x.instances for x in task.simulator.release(only_idle=False))


@cache
def on_walk(seeded):
    return collected(task_of(partial(walk, seeded=seeded)))


@pytest.mark.parametrize("seeded", slow_if([True, False], False))
def test_no_transition_spans_a_reset_and_ends_are_told_apart(seeded):
    steps, instances = on_walk(seeded)
    (place, age), (next_place, next_age) = (
        np.moveaxis(x, -1, 0) for x in (steps.obs, steps.next_obs)
    )
    assert (next_age == age + 1).all()
    np.testing.assert_allclose(next_place, place + 0.2 * steps.action[..., 0], atol=0.05)
    np.testing.assert_allclose(steps.reward, -abs(next_place), rtol=1e-6)
    assert (steps.terminated == (abs(next_place) < 0.1)).all()
    assert (steps.done == steps.terminated | (next_age == 8)).all()
    assert steps.terminated.any() and (steps.done & ~steps.terminated).any()
    assert (age[..., 1:] == np.where(steps.done, 0, next_age)[..., :-1]).all()
    assert instances == 6


@pytest.mark.slow
def test_a_limit_on_instances_and_a_gpus_way_of_calling_change_nothing(monkeypatch):
    free, _ = on_walk(True)
    monkeypatch.setattr(callback, "shares_memory", lambda: False)
    limited, instances = collected(task_of(walk, instances=2))
    assert instances == 2
    jax.tree.map(np.testing.assert_array_equal, limited, free)


def test_members_that_share_a_key_each_play_the_episode_of_a_plain_loop():
    def plain(seed, gain):
        env, total, done = walk(), 0, False
        obs, _ = env.reset(seed=int(seed))
        while not done:
            action = np.clip(-gain * obs[:1].astype("f4"), -1, 1).astype("f4")
            obs, reward, terminated, truncated, _ = env.step(action)
            total, done = total + reward, terminated or truncated
        return total

    task, keys, gains = task_of(walk), jax.random.split(jax.random.key(1), 4), np.array([0.1, 3])
    play = jax.vmap(lambda gain: jax.vmap(lambda key: rollout.play(key, task, toward(gain)))(keys))
    with using(task):
        played = jax.device_get(jax.jit(play)(gains))
    seeds = [jax.random.bits(jax.random.fold_in(key, 0), (), "uint32") >> 1 for key in keys]
    expected = [[plain(seed, gain) for seed in seeds] for gain in gains]
    np.testing.assert_allclose(played.returns, expected, rtol=1e-5)


def test_an_exception_in_a_worker_is_raised_with_its_place_and_the_worker_ends():
    task, children = task_of(walk, workers=1), set(psutil.Process().children())
    Path("fault").write_text("raise")
    told = r"(?s)failed in worker 0 \(process \d+\).*in stumble.*ZeroDivisionError: it fell"
    away = lambda key, obs, memory: (jnp.sign(obs[:1]), memory)  # noqa: E731
    with pytest.raises(RunError, match=told), using(task):
        jax.block_until_ready(jax.jit(lambda key: rollout.play(key, task, away))(jax.random.key(0)))
    assert set(psutil.Process().children()) <= children


def test_steps_past_the_end_are_finite_so_that_a_mask_can_multiply_them():
    task = task_of(walk)

    def step(state, _):
        return task.step(None, state, jnp.ones(1))

    with using(task):
        first, _ = jax.jit(task.reset)(jax.random.key(0))
        steps = jax.device_get(jax.lax.scan(step, first, length=10)[1])
    last = (steps.terminated | steps.truncated).argmax()
    assert (steps.obs[last:] == steps.obs[last]).all() and not steps.reward[last + 1 :].any()
    assert steps.terminated[last + 1 :].all() and 0 < last < 8
