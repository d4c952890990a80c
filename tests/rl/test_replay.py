import itertools
from functools import cache, partial
from typing import NamedTuple

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evosweep
from evosweep import Box, Discrete, Env, MultiBinary
from evosweep.rl import replay
from evosweep.rl.frames import FrameStack, with_frame_stack
from evosweep.rl.rollout import Transition
from evosweep.rl.spaces import kind_of
from evosweep.rl.task import in_network_units

NUMBER = replay.Packing(FrameStack(Box(0, 999, (1,))), (np.float32,), kind_of(Discrete(999)))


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


# Against lists of episodes

ENVS, LENGTH, N_STEP = 3, 2, 3


@cache
def packing_of(stack, pixels):
    space = {
        "action_mask": MultiBinary(2),
        "image": Box(0, 255, (pixels,), np.uint8),
        "place": Box(0, 999, (1,)),
    }
    return replay.Packing(FrameStack(space, stack), (bool, np.uint8, np.float32), NUMBER.actions, 1)


def features(frames, stack, pixels):
    """Those of the last few of an episode's frames, each of which is made from its number."""
    latest = ([frames[0]] * stack + frames)[-stack:]
    image = [(number + pixel) % 256 for number in latest for pixel in range(pixels)]
    return [frames[-1] % 2, 1, *image, *(number + 0.5 for number in latest)]


class Step(NamedTuple):
    """Its number is its action, and that of the frame which it led to."""

    number: int
    obs: list
    next_obs: list
    reward: float
    terminated: bool
    episode: list


def play(rng, rollouts, stack, pixels):
    """Gives each rollout's steps, by environment. A diverged episode's list is emptied."""
    numbers, ending = itertools.count(1), rng.choice([0.05, 0.3, 1])
    frames, episodes = [[] for _ in range(ENVS)], [[] for _ in range(ENVS)]
    for _ in range(rollouts):
        taken = []
        for env, index in np.ndindex(ENVS, LENGTH):
            if not frames[env] or (index == 0 and rng.random() < 0.1):  # over, or lost
                frames[env], episodes[env] = [next(numbers)], []
            obs, number = features(frames[env], stack, pixels), next(numbers)
            frames[env].append(number)
            end = rng.random() < ending and rng.choice(["terminated", "truncated", "diverged"])
            seen = obs, features(frames[env], stack, pixels)
            step = Step(number, *seen, int(rng.integers(9)), end == "terminated", episodes[env])
            taken.append((step, len(step.episode)))
            step.episode.append(step)
            if end == "diverged":
                step.episode.clear()
            if end:
                frames[env] = []
        yield taken


def as_transitions(taken):
    steps, time = zip(*taken, strict=True)
    *columns, episodes = zip(*steps, strict=True)
    action, obs, next_obs, reward, terminated, time, usable = (
        np.reshape(x, (ENVS, LENGTH, *np.shape(x)[1:]))
        for x in (*columns, time, [*map(bool, episodes)])
    )
    obs, next_obs, terms = np.float32(obs), np.float32(next_obs), 2 * reward[..., None]
    return Transition(obs, action, reward, next_obs, terminated, None, terms, time), usable


def expected_of(step):
    ahead = [each for each in step.episode if each.number >= step.number][:N_STEP]
    total = sum(3 * each.reward / 2**i for i, each in enumerate(ahead))
    return step.obs, total, ahead[-1].next_obs, 0 if ahead[-1].terminated else 1 / 2 ** len(ahead)


@pytest.mark.parametrize(("capacity", "stack", "pixels"), [(4, 1, 2), (20, 3, 2), (32, 2, 256)])
@given(seed=st.integers(0, 2**32 - 1))
def test_it_holds_the_newest_steps_with_their_own_frames_and_returns(capacity, stack, pixels, seed):
    packing, rng = packing_of(stack, pixels), np.random.default_rng(seed)
    buffer, stored = packing.empty(capacity), []
    room = len(buffer.first_of)
    for taken in play(rng, 12, stack, pixels):
        buffer = store(packing, buffer, *as_transitions(taken))
        stored += [step for step, _ in taken if step.episode]
        newest = {step.number: step for step in stored[-capacity:] if step.episode}

        found = contents(packing, buffer, N_STEP)
        assert found.keys() <= newest.keys()
        if capacity >= ENVS * LENGTH:  # or else a rollout's first steps are never stored
            assert found == {number: expected_of(newest[number]) for number in found}
        assert all(found[number][0] == newest[number].obs for number in found)
        # A step adds at most two frames, and its oldest came at most `stack` rollouts earlier.
        safe = stored[len(stored) - max(room // 2 - (stack + 1) * ENVS * LENGTH, 0) :]
        assert {step.number for step in safe if step.episode} <= found.keys()
        assert found.keys() == newest.keys() or 2 * len(stored) > room


@pytest.mark.parametrize("stack", [1, 3])
def test_each_frame_is_stored_once_in_its_own_dtype(stack):
    packing = packing_of(stack, 256)
    buffer = packing.empty(32)
    for rollout in range(3):
        taken = []
        for env, index in np.ndindex(ENVS, LENGTH):
            time = rollout * LENGTH + index
            own = [10 * env + number for number in range(time + 2)]
            seen = features(own[:-1], stack, 256), features(own, stack, 256)
            taken.append((Step(own[-1], *seen, 0, False, [None]), time))
        buffer = store(packing, buffer, *as_transitions(taken))
    assert buffer.size == 18 and buffer.frame_cursor == 18 + ENVS
    assert [ring.nbytes for ring in buffer.frames] == [x * (32 + stack) for x in (2, 256, 4)]


@pytest.mark.parametrize("stack", [1, 2])
def test_an_array_is_kept_small_only_if_both_reset_and_step_give_it_so(stack):
    def obs(changing):
        given = {"a": "uint8", "b": "bool", "c": "int16", "d": "int32", "e": "float32"}
        return {name: np.ones(2, dtype) for name, dtype in (given | {"f": changing}).items()}

    space = dict.fromkeys("abcdef", Box(0, 255, (2,), np.uint8))
    result = evosweep.Step(obs("uint8"), 0, False)
    env = Env(lambda key: (0, obs("float32")), lambda *_: (0, result), space, Discrete(2), 3)
    task = in_network_units(with_frame_stack(env, stack))
    assert task.dtypes == ("uint8", "bool", "int16", "float32", "float32", "float32")


@pytest.mark.parametrize("envs", [1, 4])
def test_adding_copies_none_of_its_arrays(envs):
    buffer = jax.eval_shape(lambda: NUMBER.empty(10**6))
    steps, where = jax.tree.map(lambda x: x[[0] * envs, :1], walk([0] * 3, [0] * 3, [0] * 3))
    add = jax.jit(store, static_argnums=0, donate_argnums=1).lower(NUMBER, buffer, steps, where)
    assert add.compile().memory_analysis().temp_size_in_bytes < 10**5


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
