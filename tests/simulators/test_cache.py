"""Whatever the limit on instances, and whichever state is stepped from, a step is the true one."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import slow_if
from toy_simulators import Walk, doors, walk

from evosweep import Box, Discrete, MultiBinary, MultiDiscrete
from evosweep.core.errors import RunError
from evosweep.simulators import rows
from evosweep.simulators.cache import MISSED, NO_HANDLE, InstanceCache, Past
from evosweep.simulators.instances import GymnasiumInstances
from evosweep.simulators.probe import Probe


def cache_of(make, most=None, memory=None):
    return InstanceCache(partial(GymnasiumInstances, make), ["arrived"], most, memory)


def true_obs(seed, actions):
    env = Walk(stride=0.01)
    obs, _ = env.reset(seed=seed)
    for action in actions:
        obs, *_ = env.step(action)
    return obs.astype(np.float32)


def as_rows(content, count):
    return np.frombuffer(content, np.float32).reshape(count, -1)


@given(st.integers(1, 4), st.lists(st.tuples(st.integers(0, 99), st.floats(-1, 1)), max_size=12))
def test_any_earlier_state_can_be_stepped_from_within_the_limit(most, moves):
    cache, seeds = cache_of(partial(Walk, stride=0.01), most), [0, 2, 3]  # which start far from 0
    handles, obs = cache.start([], seeds, hold=True)
    none = np.zeros((0, 1), np.float32)
    pasts = [Past(seed, none, first) for seed, first in zip(seeds, as_rows(obs, 3), strict=True)]
    states = list(zip(handles, pasts, strict=True))
    for choice, push in moves:
        (handle, past), action = states[choice % len(states)], np.float32([[push]])
        [new], result = cache.step([handle], action.tobytes(), [False])
        if new == MISSED:
            [new], result = cache.replay_and_step([past], action.tobytes(), [False])
        past = Past(past.seed, np.vstack([past.actions, action]), as_rows(result, 1)[0, :2])
        assert past.obs.tolist() == true_obs(past.seed, past.actions).tolist()
        states.append((new, past))
    assert cache.release(only_idle=False).instances <= most


def test_an_instance_is_free_again_after_its_episodes_end_or_a_generation_of_waiting():
    cache, actions = cache_of(Walk), np.float32([0, 0, np.nan])  # the last is never passed on
    handles, _ = cache.start([], [0, 2, 3], hold=True)
    handles, results = cache.step(handles, actions.tobytes(), [False, True, False])
    assert handles[0] > 0 and handles[1:] == [NO_HANDLE] * 2
    assert np.isfinite(as_rows(results, 3)).all(1).tolist() == [True, True, False]
    for _ in range(2):
        cache.release(only_idle=True)
    cache.start([], [0, 1, 2], hold=True)
    usage = cache.release(only_idle=False)
    assert (usage.instances, usage.unrecorded) == (3, {"costs/push"})


def test_a_replay_that_leads_elsewhere_is_not_taken_for_the_episode():
    cache = cache_of(partial(Walk, seeded=False))
    _, obs = cache.start([], [7], hold=False)
    assert cache.replay([Past(7, np.zeros((0, 1)), as_rows(obs, 1)[0])]) == ([MISSED],)


def test_the_limit_on_memory_says_how_many_fit():
    with pytest.raises(RunError, match=r"env.memory_gb: .* holds 1 instance.*env.instances"):
        cache_of(Walk, memory=2**20).start([], [0, 1], hold=True)


@pytest.mark.parametrize(("make", "replays"), [(walk, True), (partial(walk, seeded=False), False)])
def test_the_probe_finds_the_metrics_and_whether_episodes_repeat(make, replays):
    found = Probe(partial(GymnasiumInstances, make)).describe()
    assert (found.replays, found.limit) == (replays, ("TimeLimit", 8))
    assert found.metrics == {"arrived", "costs/push"}


def test_what_an_episode_leaves_in_its_instance_counts_as_not_repeating():
    class Worn(Walk):
        def reset(self, *, seed=None, options=None):
            self.stride *= 0.9
            return super().reset(seed=seed)

    assert not Probe(partial(GymnasiumInstances, Worn)).describe().replays


@pytest.mark.parametrize("by_method", [False, True])
def test_the_probe_takes_only_legal_actions_in_their_own_dtype(by_method):
    wrong = []

    def make():
        env = doors(by_method)
        step = env.step
        env.step = lambda action: (result := step(action), wrong.append(result[4]["wrong"]))[0]
        return env

    found = Probe(partial(GymnasiumInstances, make)).describe()
    assert len(wrong) > 300 and not any(wrong)
    assert found.observation_space["action_mask"].shape == (3,)


ARRAYS = st.sampled_from(
    [Box(0, 9, (2, 3)), Box(0, 9, ()), Discrete(9), MultiDiscrete([9, 9]), MultiBinary(1)]
)
SPACES = st.recursive(
    ARRAYS,
    lambda parts: (
        st.tuples(parts, parts) | st.dictionaries(st.sampled_from("cab"), parts, min_size=1)
    ),
    max_leaves=5,
)


@given(SPACES)
def test_values_of_any_space_survive_as_rows(space):
    matrix = np.random.default_rng(0).integers(0, 9, (3, rows.width(space))).astype(np.float32)
    values = rows.unstack(rows.from_rows(space, matrix))
    assert rows.to_rows(space, rows.stack(space, values), 3).tolist() == matrix.tolist()


def test_each_part_of_an_action_arrives_in_the_dtype_of_its_space():
    from gymnasium import spaces

    parts = spaces.Discrete(3, dtype=np.int32), spaces.MultiDiscrete([2, 2], np.uint8)
    declared = spaces.Dict(a=spaces.Tuple(parts), b=spaces.MultiBinary(2), c=spaces.Discrete(2))
    space = rows.from_gymnasium(declared, "action_space")
    batch = rows.from_rows(space, np.ones((1, rows.width(space)), "f4"))
    [action] = rows.unstack(rows.as_declared(space, declared, batch))
    assert declared.contains(action)
    assert [x.dtype for x in (*action["a"], action["b"], action["c"])] == ["i4", "u1", "i1", "i8"]


@pytest.mark.parametrize("name", slow_if(["BipedalWalker-v3", "CarRacing-v3"], "CarRacing-v3"))
def test_an_episode_of_box2d_does_not_depend_on_those_before_it(name):
    import gymnasium

    def play(instances, seed):
        width = rows.width(instances.action_space)
        actions = np.random.default_rng(seed).uniform(-1, 1, (60, 1, width)).astype("f4")
        instances.reset([0], [seed])
        return np.array([instances.step([0], action).obs for action in actions])

    new = partial(GymnasiumInstances, partial(gymnasium.make, name))
    used = new()
    for seed in range(10):
        assert np.array_equal(play(used, seed), play(new(), seed))


@pytest.mark.slow
def test_atari_repeats_an_episode_from_its_seed_without_loading_its_game_again(monkeypatch):
    import gymnasium
    from ale_py.env import AtariEnv

    def play(instances, seed):
        instances.reset([0], [seed])
        actions = np.random.default_rng(0).integers(4, size=(100, 1, 1)).astype("f4")
        return np.array([instances.step([0], action).obs for action in actions])

    one, other = (GymnasiumInstances(partial(gymnasium.make, "ALE/Breakout-v5")) for _ in range(2))
    first, second = play(one, 1), play(one, 2)
    monkeypatch.setattr(AtariEnv, "load_game", None)
    assert np.array_equal(play(other, 1), first) and not np.array_equal(first, second)
