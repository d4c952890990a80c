"""Environments from Brax, whose interface MuJoCo Playground shares.

That is `reset(key) -> state` and `step(state, action) -> state`. Neither suite's auto-reset wrapper
is used, because it starts every episode from the same state.
"""

import atexit
import functools
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from evosweep import process
from evosweep.core.arguments import Arguments
from evosweep.core.env import LIMIT_NAMES, STEP_CAP, Box, Env, declared_limits
from evosweep.core.errors import InputError, RunError, suggest
from evosweep.core.step import Step
from evosweep.envs import EnvConfig, as_in_defaults, import_suite, spelled_as_in
from evosweep.envs._contract import scalars
from evosweep.plugins.factory import all_arguments

EPISODE_LENGTH = 1000  # Brax's environments have none of their own; this is `create`'s default

_FRAME = {"height": 240, "width": 320}
_WITH_OLD_CLIP = (
    "brax.fluid",
    "mujoco_playground._src.manipulation.leap_hand.reorient",
    "mujoco_playground._src.manipulation.franka_emika_panda_robotiq.push_cube",
)
_TRAINING_WRAPPERS = ("AutoResetWrapper", "BraxAutoResetWrapper", "EpisodeWrapper", "VmapWrapper")


class Config(EnvConfig):
    backend: Literal["generalized", "spring", "positional", "mjx"]
    params: Arguments = Arguments()

    def resolved(self) -> "Config":
        name = spelled_as_in(_registry(), self.name, "Brax")
        defaults = {k: x for k, x in all_arguments(_registry()[name]).items() if k != "backend"}
        params = as_in_defaults(self.params, defaults, name)
        return self.model_copy(update={"name": name, "params": params})

    def arguments(self) -> dict[str, Any]:
        return all_arguments(_registry()[self.name], self.params)


def build(config: Config) -> Env:
    return adapt(make(config, {}), config)


def make(config: Config, changes: Mapping[str, Any]) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Brax System, piplines and environments are not actively")
        new = import_suite("brax.envs", "brax").get_environment
        return new(config.name, backend=config.backend, **{**config.params, **changes})


def adapt(simulator: Any, config: Config) -> Env:
    return from_brax(simulator, config.max_steps)


def from_brax(simulator: Any, max_steps: int | None = None) -> Env:
    bare = unwrapped(simulator, 0, 1)[0]
    declared = declared_limits([bare], (*LIMIT_NAMES, "episode_length"))
    simulator, length, repeat = unwrapped(
        simulator, next(iter(declared.values()), EPISODE_LENGTH), 1
    )
    model = getattr(getattr(simulator, "sys", None), "mj_model", None)
    render = None if model is None else mujoco_render(model, _pose)
    return from_simulator(simulator, max_steps or length, action_repeat=repeat, render=render)


def _registry() -> dict[str, Any]:
    """Brax has no public list of its environments."""
    registry: dict[str, Any] = import_suite("brax.envs", "brax")._envs
    return registry


def _pose(state: Any) -> dict[str, Any]:
    return {"qpos": state.pipeline_state.q}


def unwrapped(simulator: Any, episode_length: int, action_repeat: int) -> tuple[Any, int, int]:
    """Takes off the suites' wrappers for training, whose work evosweep does itself.

    Returns:
        The simulator, the actions in an episode and the steps for each action. An `EpisodeWrapper`
        has the say on those.
    """
    while type(simulator).__name__ in _TRAINING_WRAPPERS:
        own = vars(simulator)
        episode_length = own.get("episode_length", episode_length)
        action_repeat, simulator = own.get("action_repeat", action_repeat), simulator.env
    return simulator, -(-episode_length // action_repeat), action_repeat


def from_simulator(
    simulator: Any,
    max_steps: int | None,
    *,
    action_repeat: int = 1,
    observed: Collection[str] | None = None,
    render: Callable[[Any], np.ndarray] | None = None,
) -> Env:
    """Args:
    observed: The parts of a dictionary observation to keep. All of them by default.
    """

    for module in _WITH_OLD_CLIP:
        process.amend_import(module, "jp", clip=_clip)

    def observe(state: Any) -> Any:
        return state.obs if observed is None else _parts(state.obs, observed)

    def reset(key: jax.Array) -> tuple[Any, Any]:
        # Both suites are written for keys as plain arrays, which they keep in the state.
        state = simulator.reset(jax.random.key_data(key))
        return state, observe(state)

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Step]:
        reward, done = jnp.zeros(()), jnp.array(False)
        for _ in range(action_repeat):
            # A copy, because `step` writes into the state's dictionaries.
            state = simulator.step(jax.tree.map(lambda leaf: leaf, state), action)
            reward, done = reward + jnp.where(done, 0, state.reward), done | (state.done > 0)
        return state, Step(observe(state), reward, terminated=done, info=scalars(state.metrics))

    # Jitted, so that the physics are traced once however often training refers to them.
    reset, step = jax.jit(reset), jax.jit(step)
    _, obs = jax.eval_shape(reset, jax.eval_shape(jax.random.key, 0))
    observations = jax.tree.map(lambda part: Box(-np.inf, np.inf, part.shape), obs)
    actions = Box(-1, 1, (simulator.action_size,))
    return Env(
        reset, step, observations, actions, max_steps or STEP_CAP, render, open_ended=not max_steps
    )


def _clip(x: Any, *bounds: Any, **named: Any) -> jax.Array:
    """It also takes `a_min` and `a_max`, which JAX has dropped."""
    return jnp.clip(x, *bounds, **{name.removeprefix("a_"): y for name, y in named.items()})


def mujoco_render(model: Any, pose: Callable[[Any], Mapping[str, Any]]) -> Callable[[Any], Any]:
    """Draws a state, from which `pose` takes the fields of MuJoCo's data that place the bodies."""
    import mujoco

    @functools.cache
    def renderer() -> Any:
        try:
            made = mujoco.Renderer(model, **_FRAME)
        except Exception as error:  # each OpenGL back end has its own
            raise RunError(
                f"MuJoCo cannot draw here: {error}. Without a display, set MUJOCO_GL=egl or "
                f"MUJOCO_GL=osmesa."
            ) from None
        atexit.register(made.close)  # before its OpenGL library shuts down
        return made

    def render(state: Any) -> np.ndarray:
        data = mujoco.MjData(model)
        for field, value in pose(state).items():
            setattr(data, field, value)
        mujoco.mj_forward(model, data)
        renderer().update_scene(data, camera=0 if model.ncam else -1)
        return np.asarray(renderer().render())

    return render


def _parts(obs: Any, names: Collection[str]) -> dict[str, Any]:
    if not isinstance(obs, Mapping):
        raise InputError("env.observed: this environment's observation has no parts.")
    for name in names:
        if name not in obs:
            raise InputError(f"env.observed: there is no part '{name}'. {suggest(name, obs)}")
    return {name: obs[name] for name in names}
