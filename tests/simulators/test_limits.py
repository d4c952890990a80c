"""No time limit is guessed, and a long one costs nothing."""

import dataclasses
import math

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from hypothesis import given
from hypothesis import strategies as st
from simulators.playing import config_of, simulated, task_of
from tiny import results, tiny
from toy_simulators import Corridor, corridor

import evosweep
from evosweep import Box, Discrete, Env, Step
from evosweep.core.axes import Split
from evosweep.core.env import STEP_CAP
from evosweep.core.learner import check_finished
from evosweep.envs import build_env
from evosweep.envs.gymnax import from_gymnax
from evosweep.rl import rollout
from evosweep.rl.task import in_network_units
from evosweep.simulators.requests import CHUNK, History
from evosweep.simulators.simulator import using

KEY = jax.random.key(0)


def limit_drawn_at_reset(self, *, seed=None, options=None):
    self.max_steps = 10 + seed
    return Corridor.reset(self, seed=seed)


@pytest.mark.parametrize(
    ("factory", "limit"),
    [
        (Corridor, None),
        (lambda: TimeLimit(corridor(max_steps=9)(), 3), 3),
        (corridor(length=math.inf, max_timesteps=7), 7),
        (corridor(length=math.inf, horizon=7), 7),
        (corridor(max_steps=3), 3),
        (corridor(horizon=3), None),  # its episodes last longer, so that is no limit
        (corridor(time_limit=20.0), None),  # seconds
        (corridor(max_steps=4), None),  # it counts from 0
        (corridor(reset=limit_drawn_at_reset), None),
    ],
)
def test_a_simulators_limit_is_the_one_that_it_declares(factory, limit):
    task = task_of(factory)
    assert (task.max_steps, task.open_ended) == (limit or STEP_CAP, limit is None)


@pytest.mark.parametrize("max_steps", [None, 7])
def test_a_built_environment_says_whether_its_limit_is_only_the_cap(max_steps):
    env = build_env(config_of(Corridor, max_steps=max_steps))
    assert (env.max_steps, env.open_ended) == (max_steps or STEP_CAP, max_steps is None)


@pytest.mark.parametrize("name", ["max_timesteps", "episode_length", "size"])
def test_the_params_of_a_jax_environment_declare_it_under_any_usual_name(name):
    class Counter:
        def reset(self, key, params):
            return jnp.zeros(1), 0

        def step(self, key, state, action, params):
            return jnp.zeros(1), state + 1, 1.0, state + 1 >= 1500, {}

        def observation_space(self, params):
            return Box(0, 1, (1,))

        def action_space(self, params):
            return Discrete(2)

    params = flax.struct.dataclass(type("Params", (), {"__annotations__": {name: int}}))(1200)
    task = in_network_units(from_gymnax(Counter(), params))
    played = check_finished(rollout.play(KEY, task, rollout.random_policy(task)))
    assert played.returns == (1500 if name == "size" else 1200)


def counting(length, max_steps=STEP_CAP, breaks=False):
    def step(key, age, action):
        reward = jnp.where(breaks & (age + 1 == length), jnp.nan, 1.0)
        return age + 1, Step(age[None] + 1, reward, age + 1 == length)

    spaces = Box(0, STEP_CAP, (1,)), Discrete(2)
    return Env(lambda key: (jnp.zeros(()), jnp.zeros(1)), step, *spaces, max_steps, open_ended=True)


def test_reaching_the_cap_in_scoring_is_an_error():
    task = in_network_units(counting(-1))
    with pytest.raises(evosweep.RunError, match=r"after 100,000 steps.*env.max_steps"):
        check_finished(rollout.play(KEY, task, rollout.random_policy(task)))


def test_a_long_episode_is_scored_whole_and_recorded_as_an_even_sample():
    @jax.jit
    def record(length, breaks):
        task = in_network_units(counting(length, breaks=breaks))
        return rollout.record(KEY, task, rollout.random_policy(task))

    scored, steps = record(3500, False)
    blocks, places = np.divmod(np.int32(steps.obs[:, 0]), 1000)
    assert scored.returns == 3500 and places.tolist() == list(range(1000))
    np.testing.assert_array_equal(steps.time, steps.obs[:, 0])
    # Half of the places draw from four steps, and half from three.
    np.testing.assert_allclose(np.bincount(blocks), [292, 292, 292, 125], atol=50)
    assert np.isnan(record(3500, True)[1].reward).sum() == 1
    assert record(7, False)[1].obs[:7, 0].tolist() == list(range(7))


@given(st.integers(0, 3 * CHUNK + 1), st.integers(1, 3))
def test_a_history_gives_back_the_actions_of_the_episodes_that_it_keeps(length, width):
    history, restored = History(), History()
    actions = np.random.default_rng(length).random((length, width), np.float32)
    earlier, latest = history.split(actions)
    history.split(actions + 1)
    history.keep_only([earlier])
    restored.load(history.to_json())
    assert len(history.to_json()) == max(length - 1, 0) // CHUNK
    assert restored.actions(earlier, latest, length).tolist() == actions.tolist()


class Tally(Corridor):
    """What it observes depends on every action so far, in their order."""

    length = 150

    def step(self, action):
        self.tally = (3 * self.tally + action + 1) % 1009
        return super().step(action)

    def reset(self, *, seed=None, options=None):
        self.tally = 0
        return super().reset(seed=seed)

    def observe(self):
        return np.float32([self.tally])


def test_long_episodes_share_one_instance_and_their_state_stays_small():
    task = task_of(Tally, instances=1)

    def collect(episodes, key):
        act = rollout.random_policy(task)
        return rollout.collect(key, task, act, episodes, CHUNK // 2, Split())[:2]

    with using(task):
        first = jax.jit(lambda: rollout.start_many(KEY, task, 2))()
        _, steps = jax.device_get(jax.lax.scan(collect, first, jax.random.split(KEY, 5)))
    assert first.state.actions.shape == (2, CHUNK, 1)
    actions, seen = (np.hstack(x.reshape(5, 2, -1)) for x in (steps.action, steps.next_obs))
    for own_actions, own_seen in zip(actions, seen, strict=True):
        plain = Tally()
        plain.reset()
        assert [plain.step(x)[0][0] for x in own_actions[:150]] == own_seen[:150].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["ppo", "es", "erl_ga"])
def test_a_run_scores_episodes_of_any_length(learner):
    long = corridor(length=2100, action_space=spaces.Box(-1, 1, (1,)))
    run = evosweep.train(tiny(learner, "generations=1", "population=2"), env=long)
    assert (run.members["return"] == 2100).all() and evosweep.evaluate(run)["return_mean"] == 2100


@pytest.mark.slow
def test_a_run_fails_at_the_cap_unless_it_is_given_a_limit():
    endless = dataclasses.replace(counting(-1), max_steps=50)
    with pytest.raises(evosweep.RunError, match="had not ended after 50 steps"):
        evosweep.train(tiny("ppo"), env=endless)
    run = evosweep.train(tiny("ppo", "env.max_steps=50"), env=endless)
    assert (run.members["return"] == 50).all()


@pytest.mark.slow
def test_a_resume_in_the_middle_of_long_episodes_is_exact():
    overrides = simulated("ppo", "learner.rollout_length=32", "scheduler=pbt", "population=4")
    overrides += ["steps_per_generation=2"]
    whole = evosweep.train([*overrides, "run_dir=whole"], env=Tally)
    evosweep.train([*overrides, "generations=2"], env=Tally)
    resumed = evosweep.train(overrides, env=Tally)
    assert results(resumed.path) == results(whole.path)
    assert resumed.manifest["attempts"][-1]["exact"]
