"""Brax and MuJoCo Playground. The real ones take long to compile, so those tests are slow."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from tiny import results

import evosweep
from evosweep import InputError
from evosweep.config.compose import compose
from evosweep.config.keys import CONFIG_DIR
from evosweep.config.resolve import resolve
from evosweep.envs import build_env
from evosweep.envs._contract import check_contract
from evosweep.envs.brax import from_simulator

KEY = jax.random.key(0)
PRESETS = [
    f.stem
    for f in sorted(CONFIG_DIR.glob("env/*.yaml"))
    if re.search("  - (brax|playground)\n", f.read_text())
]


class State(NamedTuple):
    obs: dict
    reward: float
    done: float
    info: dict
    metrics: dict


class Simulator:
    """Like Playground's robots: an observation in parts, and an `info` it writes to."""

    action_size = 2

    def reset(self, key):
        obs = {"state": jnp.zeros(3), "privileged": jnp.zeros(5)}
        return State(obs, 0.0, 0.0, {"time": 0}, {"reward/push": 0.0, "joints": jnp.zeros(2)})

    def step(self, state, action):
        state.info["time"] += 1
        state.metrics["reward/push"] = action.sum()
        return state._replace(reward=1.0, done=jnp.float32(state.info["time"] == 3))


def built(*overrides):
    return build_env(resolve(compose(overrides)).config.env)


def test_the_policy_sees_the_parts_that_are_asked_for():
    shapes = {k: v.shape for k, v in from_simulator(Simulator(), 9).observation_space.items()}
    assert shapes == {"state": (3,), "privileged": (5,)}
    env = from_simulator(Simulator(), 9, observed=["state"])
    assert env.observation_space.keys() == check_contract(env).step.obs.keys() == {"state"}
    with pytest.raises(InputError, match="Did you mean 'state'"):
        from_simulator(Simulator(), 9, observed=["stat"])


def test_a_repeated_action_earns_until_the_episode_ends():
    env = from_simulator(Simulator(), 9, action_repeat=2)
    start, _ = env.reset(KEY)
    state, first = env.step(KEY, start, jnp.zeros(2))
    _, second = env.step(KEY, state, jnp.zeros(2))
    assert (first.reward, first.terminated, second.reward, second.terminated) == (2, False, 1, True)
    assert start.info["time"] == 0


def test_the_single_numbers_among_a_simulators_metrics_are_the_tasks():
    env = from_simulator(Simulator(), 9)
    assert env.step(KEY, env.reset(KEY)[0], jnp.array([0.25, 0.5]))[1].info == {"reward/push": 0.75}


@pytest.mark.slow
def test_only_ppo_gets_a_smaller_population_and_the_command_line_wins():
    assert compose(["env=hopper"])["population"] == 4
    assert compose(["env=cheetah_run"])["learner"]["rollout_length"] == 128
    assert compose(["env=hopper", "population=32"])["population"] == 32
    for learner in ("sac", "es"):
        alone, there = (compose([f"learner={learner}", *env]) for env in ([], ["env=cheetah_run"]))
        assert (there["learner"], there["population"]) == (alone["learner"], alone["population"])


def test_a_preset_is_its_suite_with_a_name():
    assert compose(["env=hopper"]) == compose(["env=brax", "env.name=hopper"])
    assert compose(["env=cheetah_run"]) == compose(["env=playground", "env.name=CheetahRun"])


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["brax", "playground"])
def test_a_step_is_the_suite_s_own_and_episodes_start_differently(suite):
    if suite == "brax":
        import brax.envs

        env = built("env=brax", "env.name=Inverted_Pendulum", "env.backend=spring")
        theirs = brax.envs.get_environment("inverted_pendulum", backend="spring")
    else:
        from mujoco_playground import registry

        env = built("env=playground", "env.name=cartpolebalance", "env.params.ctrl_dt='2e-2'")
        theirs = registry.load("CartpoleBalance", None, {"impl": "jax", "ctrl_dt": 0.02})
    (state, obs), action = env.reset(KEY), jnp.full(1, 0.5)
    expected, (_, step) = jax.jit(theirs.step)(state, action), env.step(KEY, state, action)
    assert_allclose([*step.obs, step.reward], [*expected.obs, expected.reward], atol=1e-6)
    assert (env.reset(jax.random.key(1))[1] != obs).any()
    assert env.max_steps == 1000
    assert step.info == pytest.approx(jax.tree.map(float, expected.metrics), abs=1e-6)


def own_brax():
    from brax.envs import base, training

    class Slider(base.Env):
        observation_size, action_size, backend = 1, 1, "none"

        def reset(self, rng):
            zero = jnp.zeros(())
            return base.State(None, jax.random.uniform(rng, (1,)), zero, zero, {"push": zero})

        def step(self, state, action):
            return state.replace(reward=jnp.ones(()), metrics={"push": action[0]})

    return training.wrap(Slider(), episode_length=12, action_repeat=3)


def own_playground():
    from mujoco_playground._src.dm_control_suite.cartpole import Balance

    class Pushing(Balance):
        def reset(self, rng):
            state = super().reset(rng)
            return state.replace(metrics={**state.metrics, "push": jnp.zeros(())})

        def step(self, state, action):
            state = super().step(state, action)
            return state.replace(metrics={**state.metrics, "push": action[0]})

    return Pushing(False, False, config_overrides={"episode_length": 4})  # on Warp, by default


@pytest.mark.slow
@pytest.mark.parametrize("factory", [own_brax, own_playground])
def test_a_class_of_ones_own_is_selected_on_its_metric(factory):
    """Both episodes have four actions, of at most 1."""
    small = dict(generations=40, fitness_episodes=2, eval={"episodes": 4}, trackers=[], devices=1)
    learner = {"name": "es", "candidates": 16, "hidden_sizes": [4]}
    run = evosweep.train(env=factory, learner=learner, fitness="push", **small)
    champion = run.summary["champion"]
    assert champion["episode_length"] == 4 and 3 < champion["metrics"]["push"] <= 4


@pytest.mark.slow
@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_keeps_to_the_protocol(preset):
    env = built(f"env={preset}")
    assert check_contract(env).obs.shape == env.observation_space.shape


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=brax env.name=hoper", "Did you mean 'hopper'"),
        ("env=hopper env.params.healthy_rewar=1", "Did you mean 'healthy_reward'"),
        ("env=cartpole_balance env.params.vision=true", "env.params.vision: .* no such"),
        ("env=cartpole_balance env.observed=[state]", "has no parts"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        built(*overrides.split())


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["ant", "cheetah_run"])
def test_a_large_body_trains_and_is_evaluated_with_every_core_as_a_device(preset):
    """Its mass matrices make the batches that can hang XLA's thread pool."""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_NUM_CPU_DEVICES"}
    train = ["train", f"env={preset}", "env.max_steps=50", "generations=1", "run_dir=run"]
    train += ["steps_per_generation=1", "learner.rollout_length=32", "eval.episodes=400"]
    for arguments in ([*train, "trackers=[]"], ["evaluate", "run"]):
        command = [sys.executable, "-m", "evosweep", *arguments]
        subprocess.run(command, env=environment, check=True, timeout=900)
    assert evosweep.load_run("run").summary["champion"]["return_mean"] is not None


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["inverted_pendulum", "cartpole_balance"])
def test_a_run_resumes_exactly_and_its_champion_is_drawn(preset):
    """Drawing needs EGL, such as Debian's libegl1 and libgl1-mesa-dri."""
    small = [f"env={preset}", "env.max_steps=20", "population=2", "steps_per_generation=1"]
    small += [
        "learner.num_envs=4",
        "learner.rollout_length=4",
        "learner.minibatch_size=16",
        "eval.episodes=4",
        "trackers=[]",
        "devices=1",
    ]
    evosweep.train([*small, "generations=2", "run_dir=whole"])
    for generations in (1, 2):
        evosweep.train([*small, f"generations={generations}", "run_dir=resumed"])
    assert results(Path("whole")) == results(Path("resumed"))

    command = [sys.executable, "-m", "evosweep", "render", "whole", "--out", "film.gif"]
    subprocess.run(command, env=os.environ | {"MUJOCO_GL": "egl"}, check=True)
    with Image.open("film.gif") as film:
        assert film.size == (320, 240) and film.n_frames > 2
