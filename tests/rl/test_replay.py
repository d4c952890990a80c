from functools import cache, partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evosweep import Box, Discrete
from evosweep.rl import replay
from evosweep.rl.rollout import Transition
from evosweep.rl.spaces import kind_of

NUMBER = replay.Packing(kind_of(Box(0, 999, (1,))), kind_of(Discrete(999)))


@partial(jax.jit, static_argnums=(0, 4))
def store(packing, buffer, steps, where, goes_on=True):
    return replay.add(buffer, packing.pack(steps, where, goes_on))


@partial(jax.jit, static_argnums=(0, 2))
def batch_of_all(packing, buffer, n_step, discount):
    places = np.arange(len(buffer.rows), dtype="i4")
    return packing.batch(buffer, places, n_step, discount, lambda rewards: rewards.sum(-1))


def contents(packing, buffer, n_step, discount=0.5):
    """By its action, each valid transition's obs, reward, next_obs and discount."""
    batch = jax.device_get(batch_of_all(packing, buffer, n_step, discount))
    rows = zip(*(x[np.asarray(buffer.valid)].tolist() for x in batch), strict=True)
    found = {action: (obs, *rest) for obs, action, *rest in rows}
    assert len(found) == buffer.size
    return found


def walk(obs, reward, time, terminated=(0, 0, 0)):
    """Three steps of one environment, each to the next number. The action is the observation."""
    obs, reward = np.array([obs], "f4"), np.array([reward], "f4")
    seen, ended = obs[..., None], np.array([terminated], bool)
    steps = Transition(seen, obs, reward, seen + 1, ended, None, time=np.array([time]))
    return steps, np.isfinite(reward)


def test_returns_cross_rollouts_and_stop_at_each_kind_of_end():
    buffer = NUMBER.empty(12)
    buffer = store(NUMBER, buffer, *walk([0, 1, 2], [1, 2, 4], time=[0, 1, 2]))
    buffer = store(NUMBER, buffer, *walk([3, 10, 11], [8, 3, 6], [3, 0, 1], terminated=[1, 0, 0]))
    buffer = store(NUMBER, buffer, *walk([20, 21, 22], [4, 4, 4], time=[0, 1, 2]))
    assert contents(NUMBER, buffer, n_step=3) == {
        0: ([0], 1 + 2 / 2 + 4 / 4, [3], 1 / 8),
        1: ([1], 2 + 4 / 2 + 8 / 4, [4], 0),  # terminated
        2: ([2], 4 + 8 / 2, [4], 0),
        3: ([3], 8, [4], 0),
        10: ([10], 3 + 6 / 2, [12], 1 / 4),  # truncated, or lost by its simulator
        11: ([11], 6, [12], 1 / 2),
        20: ([20], 4 + 4 / 2 + 4 / 4, [23], 1 / 8),
        21: ([21], 4 + 4 / 2, [23], 1 / 4),  # under way
        22: ([22], 4, [23], 1 / 2),
    }
    assert contents(NUMBER, buffer, n_step=3, discount=0.0)[0] == ([0], 1, [3], 0)


def test_of_a_sampled_episode_only_true_successors_are_joined():
    buffer = NUMBER.empty(12)
    buffer = store(NUMBER, buffer, *walk([0, 4, 5], [1, 2, 4], time=[0, 4, 5]), False)
    buffer = store(NUMBER, buffer, *walk([16, 11, 18], [8, 8, 8], time=[6, 1, 8]), False)
    found = contents(NUMBER, buffer, n_step=3)
    assert found.pop(4) == ([4], 2 + 4 / 2, [6], 1 / 4)
    assert all(found[x][2:] == ([x + 1], 1 / 2) for x in (0, 5, 16, 11, 18))


def test_steps_after_a_refill_do_not_continue_it():
    buffer = store(NUMBER, NUMBER.empty(12), *walk([0, 1, 2], [1, 1, 1], time=[0, 1, 2]))
    buffer = store(NUMBER, replay.end_episodes(buffer), *walk([7, 8, 9], [1, 1, 1], [3, 4, 5]))
    found = contents(NUMBER, buffer, n_step=3)
    assert found[2] == ([2], 1, [3], 1 / 2) and found[7][0] == [7]


def test_draws_are_uniform_over_what_is_valid():
    buffer = store(NUMBER, NUMBER.empty(12), *walk([0, 10, 11], [1, 1, 1], time=[0, 0, 1]))
    buffer = store(NUMBER, buffer, *walk([12, 20, 21], [np.nan, 1, 1], time=[2, 0, 1]))
    counts = np.bincount(replay.draw(jax.random.key(0), buffer, (30_000,)))
    np.testing.assert_allclose(counts, [10_000, 0, 0, 10_000, 10_000], rtol=0.03)


def test_an_empty_buffer_gives_nothing_to_learn_from():
    buffer = store(NUMBER, NUMBER.empty(12), *walk([0, 1, 2], [1, 1, 1], time=[0, 1, 2]))
    buffer = store(NUMBER, buffer, *walk([3, 4, 5], [np.nan] * 3, time=[3, 4, 5]))
    assert buffer.size == 0 and replay.draw(jax.random.key(0), buffer, (30_000,)).max() < 3
    assert np.isnan(batch_of_all(NUMBER, buffer, 3, 0.5).reward).all()
