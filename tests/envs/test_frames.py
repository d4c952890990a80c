"""`env.frame_stack` and `env.action_repeat`, on the same task in JAX and in Gymnasium."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_clocks import METRICS, ClockInGymnasium, clock_in_jax

from evosweep import Box, Discrete, Env, InputError, MultiBinary, MultiDiscrete, Step
from evosweep.core.axes import Split
from evosweep.core.goal import Goal
from evosweep.envs import build_env, custom
from evosweep.rl import rollout
from evosweep.rl.frames import FrameStack
from evosweep.rl.task import in_network_units
from evosweep.simulators.simulator import using


def env_of(factory, **settings):
    own = {"workers": 0} if factory is ClockInGymnasium else {}
    return build_env(custom.Config(suite="custom", factory=factory, **own, **settings).resolved())


both = pytest.mark.parametrize("clock", [clock_in_jax, ClockInGymnasium])


@both
@pytest.mark.parametrize("ends", [{"params": {"end": 5}}, {"max_steps": 5}], ids=str)
def test_an_episode_of_five_steps_takes_two_actions_of_three(clock, ends):
    env = env_of(clock, frame_stack=3, action_repeat=3, **ends)
    task = in_network_units(env, Goal(metrics={how: how for how in METRICS}), ["reward.last"])

    def collect(key):
        episodes = rollout.start_many(key, task, 1)
        return rollout.collect(key, task, rollout.random_policy(task), episodes, 4, Split())

    with using(task):
        _, steps, metrics = jax.device_get(jax.jit(collect)(jax.random.key(0)))
    assert steps.obs[0].tolist() == 2 * [[0, 0, 0], [0, 0, 3]]
    assert steps.next_obs[0].tolist() == 2 * [[0, 0, 3], [0, 3, 5]]
    assert steps.reward[0].tolist() == 2 * [1 + 2 + 3, 4 + 5]
    assert steps.done[0].tolist() == 2 * [False, True]
    assert steps.terminated[0].tolist() == 2 * [False, "params" in ends]
    assert steps.terms[0, :, 0].tolist() == 2 * [-2, -13]  # summed, as the reward is
    found = {name: metrics[f"task.{name}"].result() for name in task.metrics}
    assert found == {"sum": -15, "mean": -3, "last": -9, "max": 0}


@both
def test_a_learner_of_your_own_steps_the_same_environment(clock):
    env, key = env_of(clock, frame_stack=2, action_repeat=2, max_steps=7), jax.random.key(0)
    assert (env.observation_space.shape, env.max_steps) == ((2, 1), 4)
    with using(env):
        state, obs = jax.jit(env.reset)(key)
        state, step = jax.jit(env.step)(key, state, 0)
    assert (obs.tolist(), step.obs.tolist()) == ([[0], [0]], [[0], [2]])
    assert (step.reward, step.info["sum"]) == (1 + 2, -1)
    assert env.render is None or env.render(state) == 2


def test_a_masked_action_cannot_be_repeated():
    def masked():
        obs, space = {"action_mask": jnp.ones(2)}, {"action_mask": MultiBinary(2)}
        return Env(lambda _: (0, obs), lambda *_: (0, Step(obs, 0, True)), space, Discrete(2), 1)

    with pytest.raises(InputError, match="may be illegal when it is repeated"):
        env_of(masked, action_repeat=2)


PARTS = {
    "action_mask": (MultiBinary(3), lambda rng: rng.integers(0, 2, 3)),
    "choice": (Discrete(3, start=-1), lambda rng: rng.integers(-1, 2)),
    "choices": (MultiDiscrete([2, 4]), lambda rng: rng.integers(0, [2, 4])),
    "pair": ((Box(0, 1, ()), MultiBinary(2)), lambda rng: (rng.random(), rng.integers(0, 2, 2))),
    "pixels": (Box(0, 255, (2, 3, 2), np.uint8), lambda rng: rng.integers(0, 256, (2, 3, 2))),
}


@settings(max_examples=8)
@given(st.lists(st.sampled_from(sorted(PARTS)), min_size=1, unique=True), st.integers(1, 3))
def test_features_of_frames_join_into_those_of_the_stacked_observation(names, size):
    rng, stack = np.random.default_rng(0), FrameStack({x: PARTS[x][0] for x in names}, size)
    frames = [{name: PARTS[name][1](rng) for name in names} for _ in range(size)]
    stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *frames)
    stacked |= {name: frames[-1][name] for name in names if name == "action_mask"}

    @jax.jit
    def both_ways():
        each = jnp.stack([stack.frame.features(frame) for frame in frames])
        features = stack.kind.features(stacked)
        again = stack.join(stack.split(features[None]))[0]
        return features, stack.join(each), again, each[-1], stack.newest(features)

    features, joined, again, last, newest = (x.tolist() for x in both_ways())
    assert features == joined == again and newest == last
