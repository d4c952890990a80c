"""gymnax's environments, and users' own in its present and its older style."""

import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import environment, spaces
from gymnax.wrappers import LogWrapper
from numpy.testing import assert_allclose

from evosweep import Discrete, InputError
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.config.keys import CONFIG_DIR
from evosweep.config.resolve import resolve
from evosweep.envs import build_env, custom
from evosweep.envs.gymnax import from_gymnax

KEY = jax.random.key(0)
PRESETS = [f.stem for f in sorted(CONFIG_DIR.glob("env/*.yaml")) if "gymnax" in f.read_text()]


@struct.dataclass
class Params:
    goal: int = 9
    max_steps_in_episode: int = 3


class Counting:
    """Counts up from 0, and ends at the goal."""

    default_params = Params()

    def reset_env(self, key, params):
        return {"count": jnp.zeros(1)}, environment.EnvState(0)

    def advance(self, state):
        return {"count": jnp.ones(1) + state.time}, environment.EnvState(state.time + 1)

    def observation_space(self, params):
        return spaces.Dict({"count": spaces.Box(0, 9, (1,))})

    def action_space(self, params):
        return spaces.Discrete(2)


class Present(Counting, environment.Environment):
    def step_env(self, key, state, action, params):
        obs, state = self.advance(state)
        return obs, state, 1.0, state.time == params.goal, {}


class Older(Counting, environment.Environment):
    """Has one `done`, as gymnax once had."""

    def step_env(self, key, state, action, params):
        obs, state = self.advance(state)
        return obs, state, 1.0, self.is_terminal(state, params), {}

    def is_terminal(self, state, params):
        return (state.time == params.goal) | (state.time >= params.max_steps_in_episode)


class FiveValues(Counting):
    """Has only the older public methods, and resets itself."""

    def reset(self, key, params):
        return self.reset_env(key, params)

    def step(self, key, state, action, params):
        done = (state.time + 1 == params.goal) | (state.time + 1 >= params.max_steps_in_episode)
        fresh, stepped = self.reset(key, params), self.advance(state)
        return *jax.tree.map(lambda a, b: jnp.where(done, a, b), fresh, stepped), 1.0, done, {}


def episode(env):
    (state, _), step, steps = env.reset(KEY), jax.jit(env.step), []
    while not steps or not (steps[-1].terminated or steps[-1].truncated):
        state, result = step(KEY, state, 0)
        steps.append(result)
    return steps


def adapted(made):
    return custom.adapt(made, custom.Config(suite="custom", factory="any.make"))


@pytest.mark.parametrize("make", [Present, Older, lambda: LogWrapper(Present())])
def test_a_time_limit_truncates_and_the_last_observation_is_the_true_one(make):
    env = adapted(make())
    assert (env.max_steps, env.action_space) == (3, Discrete(2))
    late, early = episode(env)[-1], episode(adapted((make(), Params(goal=2))))[-1]
    assert (late.obs["count"], late.terminated, late.truncated) == (3, False, True)
    assert (early.obs["count"], early.terminated, early.truncated) == (2, True, False)


def test_with_five_values_and_no_last_observation_every_end_is_final():
    steps = episode(adapted(FiveValues()))
    assert [bool(step.terminated) for step in steps] == [False, False, True]


def test_a_step_is_gymnax_s_own_with_the_config_s_parameters():
    overrides = ["env=gymnax", "env.name=PENDULUM-V1", "env.params.g='5'", "env.max_steps=7"]
    env = build_env(resolve(compose(overrides)).config.env)
    theirs, params = gymnax.make("Pendulum-v1")
    state, _ = jax.jit(env.reset)(KEY)
    _, step = jax.jit(env.step)(KEY, state, jnp.ones(1))
    obs, _, reward, *_ = theirs.step(KEY, state, jnp.ones(1), params.replace(g=5.0))
    assert_allclose([*step.obs, step.reward], [*obs, reward], atol=1e-6)
    assert (env.max_steps, env.action_space.high) == (7, 2)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env=CartPole", "Did you mean 'cartpole'"),
        ("env.params.gravty=1", "Did you mean 'gravity'"),
    ],
)
def test_a_mistake_is_named(override, message):
    with pytest.raises(InputError, match=message):
        resolve(compose([override]))


@pytest.mark.parametrize(
    "name",
    [
        "CartPole-v1",
        "Breakout-MinAtar",
        "Catch-bsuite",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("Pendulum-v1", "Pong-misc")),
    ],
)
def test_a_picture_follows_the_state_and_is_drawn_quietly(name, capfd):
    env = from_gymnax(*gymnax.make(name))
    state, _ = jax.jit(env.reset)(KEY)
    first, step = env.render(state), jax.jit(env.step)
    for _ in range(5):
        state, _ = step(KEY, state, jnp.ones(1) if name == "Pendulum-v1" else 1)
    assert (first.dtype, first.shape[2]) == (np.uint8, 3)
    assert (env.render(state) != first).any()
    assert capfd.readouterr().err == ""


@pytest.mark.slow
@pytest.mark.parametrize("preset", [name for name in PRESETS if name != "gymnax"])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_each_preset_passes_the_check(preset):
    assert main(["check-env", f"env={preset}"]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["MetaMaze-misc", "GaussianBandit-misc"])
def test_bounds_that_gymnax_declares_wrongly_are_no_fault(name):
    assert main(["check-env", "env=gymnax", f"env.name={name}"]) == 0


class Discounting(Older):
    def step_env(self, key, state, action, params):
        obs, state, _, done, _ = super().step_env(key, state, action, params)
        return obs, state, self.discount(state, params), done, {}


def test_an_older_environment_can_call_the_inherited_discount():
    steps = episode(adapted(Discounting()))
    assert [step.reward for step in steps] == [1, 1, 0]
    assert (steps[-1].terminated, steps[-1].truncated) == (False, True)
    assert [step.reward for step in episode(adapted(LogWrapper(Discounting())))] == [1, 1, 0]


class Reporting(Present):
    def step_env(self, key, state, action, params):
        *result, _ = super().step_env(key, state, action, params)
        return *result, {"discount": 1.0, "cost": {"time": 2.0 * state.time}, "map": jnp.zeros(4)}


def test_the_single_numbers_in_info_are_metrics_but_not_gymnaxs_bookkeeping():
    assert [step.info for step in episode(adapted(Reporting()))] == [
        {"cost/time": value} for value in (0, 2, 4)
    ]
    wrapped = episode(adapted(LogWrapper(Reporting())))[-1].info
    assert wrapped["cost/time"] == 4 and "discount" not in wrapped


def declaring(space):
    env = Present()
    env.action_space = lambda params: space
    return adapted(env).action_space


def look_alike(name, **attributes):
    return type(name, (), attributes)()


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Box(0, 10, (2,), jnp.int32), "Box(0, 10, (2,), int32)"),
        (spaces.Box(0, 1, 2, bool), "Box(0, 1, (2,), bool)"),
        (spaces.Tuple([spaces.Discrete(2)] * 2), "(Discrete(n=2), Discrete(n=2))"),
        (gymnasium.spaces.Discrete(3, start=-1), "Discrete(n=3, start=-1)"),
        (gymnasium.spaces.MultiBinary(3), "MultiBinary((3,))"),
        (
            gymnasium.spaces.MultiDiscrete([2, 3], start=[1, 0]),
            "MultiDiscrete([2, 3], start=[1, 0])",
        ),
        (look_alike("MultiBinary", n=3), "MultiBinary((3,))"),
        (look_alike("Choices", n=jnp.array([2, 3]), shape=(2,)), "MultiDiscrete([2, 3])"),
    ],
)
def test_a_space_is_taken_as_it_is_declared(space, expected):
    assert repr(declaring(space)) == expected


def test_a_space_that_only_looks_discrete_is_refused():
    with pytest.raises(InputError, match="a space of type Switches is not supported"):
        declaring(look_alike("Switches", n=3, shape=(3,)))
