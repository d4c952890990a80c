from collections import deque

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evosweep import Box, Discrete
from evosweep.rl import replay
from evosweep.rl.rollout import Transition
from evosweep.rl.spaces import kind_of

add, retract = jax.jit(replay.add), jax.jit(replay.retract, static_argnums=2)
faults = st.lists(st.sampled_from([0, 0, 0, np.nan, np.inf]), min_size=6, max_size=6)


@given(st.sampled_from([1, 4, 15]), st.lists(faults, min_size=1, max_size=6))
def test_it_holds_the_newest_finite_rows(capacity, batches):
    buffer, reference = replay.init(capacity, 2), deque(maxlen=capacity)
    for index, fault in enumerate(batches):
        numbers = 6 * index + np.arange(1, 7)
        buffer = add(buffer, np.stack([numbers, fault], 1).astype("f4"))
        reference.extend(numbers[np.isfinite(fault)])

        assert buffer.size == len(reference)
        oldest_first = np.roll(buffer.rows[:, 0], -int(buffer.cursor))[capacity - len(reference) :]
        assert oldest_first.tolist() == list(reference)


def test_draws_are_uniform_over_what_is_filled():
    buffer = add(replay.init(15, 2), jnp.ones((6, 2)))
    counts = np.bincount(replay.draw(jax.random.key(0), buffer, (60_000,)))
    np.testing.assert_allclose(counts, np.full(6, 10_000), rtol=0.04)


@pytest.mark.parametrize("space", [Discrete(5), Box(-1, 1, (2,))])
def test_packing_keeps_the_transitions_that_are_asked_for(space):
    rng, shape = np.random.default_rng(0), (2, 3)
    obs, next_obs = rng.normal(size=(2, *shape, 4, 4, 2)).astype("f4")
    discrete = isinstance(space, Discrete)
    action = rng.integers(5, size=shape) if discrete else rng.normal(size=(*shape, 2)).astype("f4")
    reward, (terminated, wanted) = (
        rng.normal(size=shape).astype("f4"),
        rng.random((2, *shape)) < 0.6,
    )
    steps = Transition(obs, action, reward, next_obs, terminated, terminated)

    packing = replay.Packing((4, 4, 2), kind_of(space))
    buffer = add(replay.init(6, packing.width), packing.pack(steps, wanted))
    batch = packing.unpack(buffer.rows[: buffer.size])
    for name, column in batch._asdict().items():
        np.testing.assert_array_equal(column, getattr(steps, name)[wanted])


@given(st.integers(0, 2**32 - 1), st.integers(3, 12))
def test_retracting_replaces_the_rows_of_those_episodes_and_no_others(seed, rollouts):
    """Three environments add up to two rows each per rollout, to a buffer that wraps around.

    All observe the same. The last column numbers the rows.
    """
    rng, buffer = np.random.default_rng(seed), replay.init(42, 3)
    buffer = add(buffer, np.zeros((6, 3), "f4"))
    episodes = [[], [], []]
    for rollout in range(rollouts):
        rows = np.zeros((3, 2, 3), "f4")
        for env, step in np.ndindex(3, 2):
            rows[env, step, 2] = number = 1 + 6 * rollout + 2 * env + step
            episodes[env].append(number)
            if len(episodes[env]) == 5 or rng.random() < 0.2:
                episodes[env] = []
                rows[env, step, 0] = rng.choice([0, np.nan])  # which moves all later rows
        buffer = add(buffer, rows.reshape(6, 3))
    lengths = np.array([len(episode) * rng.integers(2) for episode in episodes])

    before, after = np.array(buffer.rows), np.array(retract(buffer, lengths, 2, 6).rows)
    gone = [x for episode, length in zip(episodes, lengths, strict=True) for x in episode[:length]]
    np.testing.assert_array_equal((before != after).any(1), np.isin(before[:, 2], gone))
    assert not np.isin(after[:, 2], gone).any() and np.isin(after, before).all()
