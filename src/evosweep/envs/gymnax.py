"""Environments from gymnax, and users' own that follow its present or its older interface."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evosweep import process
from evosweep.core.env import (
    LIMIT_NAMES,
    STEP_CAP,
    ArraySpace,
    Box,
    Discrete,
    Env,
    MultiBinary,
    MultiDiscrete,
    Space,
    declared_limits,
)
from evosweep.core.errors import InputError
from evosweep.core.step import Step
from evosweep.envs import EnvConfig, as_in_defaults, spelled_as_in
from evosweep.envs._contract import scalars
from evosweep.plugins.modules import require

LIMIT = "max_steps_in_episode"
_LIMITS = (*LIMIT_NAMES, "episode_length", "time_limit")
_BOOKKEEPING = ("discount", "final_observation", "terminated", "truncated")
_WITH_WRONG_BOUNDS = (
    *("MemoryChain-bsuite", "MetaMaze-misc"),
    *("BernoulliBandit-misc", "GaussianBandit-misc"),
)

_CLASSIC_CONTROL = "gymnax.environments.classic_control"
_MINATAR = "gymnax.environments.minatar"


class Config(EnvConfig):
    params: dict[str, bool | int | float] = {}  # noqa: RUF012 - pydantic copies defaults

    def resolved(self) -> "Config":
        import gymnax  # slow, and not needed for an environment that only has its interface

        name = spelled_as_in(gymnax.registered_envs, self.name, "gymnax")
        defaults = vars(gymnax.make(name)[1]) if self.params else {}
        params = as_in_defaults(self.params, defaults, name)
        return self.model_copy(update={"name": name, "params": params})

    def arguments(self) -> dict[str, Any]:
        return dict(vars(make(self, {})[1]))


def build(config: Config) -> Env:
    return adapt(make(config, {}), config)


def make(config: Config, changes: Mapping[str, Any]) -> tuple[Any, Any]:
    import gymnax

    env, params = gymnax.make(config.name)
    return env, params.replace(**{**config.params, **changes})


def adapt(made: tuple[Any, Any], config: Config) -> Env:
    env, params = made
    if config.name in _WITH_WRONG_BOUNDS:
        from gymnax.environments import spaces

        shape = jax.eval_shape(env.reset_env, jax.random.key(0), params)[0].shape
        env = _copy_with(env, observation_space=lambda _: spaces.Box(-math.inf, math.inf, shape))
    return from_gymnax(env, params, config.max_steps)


def from_gymnax(env: Any, params: Any, max_steps: int | None = None) -> Env:
    limits = declared_limits([params, env], _LIMITS)
    if limits.get(LIMIT) == 1 and len(limits) > 1:  # what gymnax's base class gives all params
        del limits[LIMIT]
    max_steps = max_steps or next(iter(limits.values()), None)
    if max_steps and dataclasses.is_dataclass(params) and hasattr(params, LIMIT):
        params = dataclasses.replace(params, **{LIMIT: max_steps})  # type: ignore[type-var]

    env = _with_older_discount(env)
    raw = _is_behind(env, "step_env", "step") and _is_behind(env, "reset_env", "reset")

    def reset(key: jax.Array) -> tuple[Any, Any]:
        obs, state = env.reset_env(key, params) if raw else env.reset(key, params)
        return state, obs

    with jax.ensure_compile_time_eval():  # their bounds are JAX's arrays, and this may be traced
        spaces = _space(env.observation_space(params)), _space(env.action_space(params))
    adapted = Env(
        reset=reset,
        step=_raw_step(env, params) if raw else _resetting_step(env, params),
        observation_space=spaces[0],
        action_space=spaces[1],
        max_steps=max_steps or STEP_CAP,
        open_ended=not max_steps,
        render=_renderer(env, params),
    )
    return _limit_as_truncation(adapted) if raw and _is_older(env) else adapted


def _with_older_discount(env: Any) -> Any:
    """The inherited `discount` now asks `is_terminated`, which an older environment lacks."""
    if "_env" in getattr(env, "__dict__", ()):  # one of gymnax's wrappers
        return _copy_with(env, _env=_with_older_discount(env._env))
    old, new = _depth(env, "is_terminal"), _depth(env, "is_terminated")
    if not old < new < math.inf or _depth(env, "discount") != new:
        return env

    def discount(state: Any, params: Any) -> jax.Array:
        return jnp.where(env.is_terminal(state, params), 0.0, 1.0)

    return _copy_with(env, discount=discount)


def _copy_with(env: Any, **attributes: Any) -> Any:
    """Not `copy.copy`, which recurses without end on a wrapper that forwards attributes."""
    copy = object.__new__(type(env))
    vars(copy).update(vars(env) | attributes)
    return copy


def _raw_step(env: Any, params: Any) -> Callable[..., tuple[Any, Step]]:
    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Step]:
        obs, state, reward, terminated, info = env.step_env(key, state, action, params)
        timed = hasattr(env, "is_truncated") and hasattr(state, "time") and hasattr(params, LIMIT)
        truncated = timed and env.is_truncated(state, params)
        return state, Step(obs, reward, terminated, truncated, scalars(info, _BOOKKEEPING))

    return step


def _resetting_step(env: Any, params: Any) -> Callable[..., tuple[Any, Step]]:
    """Without the episode's last observation, nothing can be bootstrapped: every end is final."""

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Step]:
        obs, state, reward, *ends, info = env.step(key, state, action, params)
        last = info.get("final_observation") if len(ends) == 2 else None
        metrics = scalars(info, _BOOKKEEPING)
        # A wrapper that changes observations may have left this one as it was.
        if last is not None and jax.tree.map(jnp.shape, last) == jax.tree.map(jnp.shape, obs):
            done = jnp.logical_or(*ends)
            obs = jax.tree.map(lambda a, b: jnp.where(done, a, b), last, obs)
            return state, Step(obs, reward, ends[0], ends[1], metrics)
        return state, Step(obs, reward, jnp.array(ends).any(), info=metrics)

    return step


def _limit_as_truncation(env: Env) -> Env:
    """The older interface has one `done`, which the time limit sets too."""

    def reset(key: jax.Array) -> tuple[Any, Any]:
        state, obs = env.reset(key)
        return (state, jnp.int32(0)), obs

    def step(key: jax.Array, timed: Any, action: jax.Array) -> tuple[Any, Step]:
        (state, result), time = env.step(key, timed[0], action), timed[1] + 1
        late = time >= env.max_steps
        terminated = jnp.logical_and(result.terminated, ~late)
        return (state, time), result._replace(terminated=terminated, truncated=late)

    draw = env.render
    render = None if draw is None else lambda timed: draw(timed[0])
    return dataclasses.replace(env, reset=reset, step=step, render=render)


def _is_behind(env: Any, inner: str, outer: str) -> bool:
    """Whether a method does the work of another, and no wrapper or subclass has come between."""
    return _depth(env, inner) <= _depth(env, outer) < math.inf


def _is_older(env: Any) -> bool:
    """`is_terminated` came with the second flag, and took the place of `is_terminal`."""
    old, new = _depth(env, "is_terminal"), _depth(env, "is_terminated")
    return new == math.inf or old < new


def _depth(env: Any, method: str) -> float:
    """How far up its classes the method is defined."""
    return next((i for i, cls in enumerate(type(env).__mro__) if method in vars(cls)), math.inf)


def _space(space: Any) -> Space:
    """By its attributes, because an environment may bring its own copy of gymnax's spaces."""
    kind, start = type(space).__name__, getattr(space, "start", 0)
    parts = getattr(space, "spaces", space)
    if isinstance(space, ArraySpace):
        return space
    if isinstance(parts, Mapping):
        return {name: _space(part) for name, part in parts.items()}
    if isinstance(parts, list | tuple) and "OneOf" not in kind:
        return tuple(map(_space, parts))
    if hasattr(space, "nvec"):
        return MultiDiscrete(space.nvec, start)
    if "MultiBinary" in kind:
        return MultiBinary(getattr(space, "shape", None) or space.n)
    counts = getattr(space, "num_categories", getattr(space, "n", 0))
    if np.ndim(counts):
        return MultiDiscrete(np.asarray(counts), start)
    if hasattr(space, "n") and np.prod(getattr(space, "shape", None) or ()) == 1:
        return Discrete(int(space.n), int(start))
    if hasattr(space, "low"):
        shape = (space.shape,) if isinstance(space.shape, int) else space.shape
        return Box(space.low, space.high, shape, getattr(space, "dtype", np.float32))
    raise InputError(
        f"env: a space of type {kind} is not supported. Declare it as a Box, Discrete, "
        f"MultiDiscrete, MultiBinary, Dict or Tuple."
    )


def _renderer(env: Any, params: Any) -> Callable[[Any], np.ndarray] | None:
    """`state -> image`, if the environment has a way to draw."""
    homes = {cls.__module__.rpartition(".")[0] for cls in type(env).__mro__}
    if callable(getattr(env, "render", None)):
        return lambda state: as_image(env.render(state, params))
    if _CLASSIC_CONTROL in homes:
        return lambda state: _through_gymnasium(env.name, state, params)
    if _MINATAR in homes:
        return lambda state: _cells(env.observe(jax.random.key(0), state, None, params))
    return None


def as_image(drawn: Any) -> np.ndarray:
    """By gymnax's habit, `render` gives a Matplotlib figure and its axes, or something on them."""
    import matplotlib.pyplot as plt
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    drawn = drawn[0] if isinstance(drawn, tuple) else drawn
    if not hasattr(drawn, "figure"):
        return np.asarray(drawn)
    plt.close(drawn.figure)
    canvas = FigureCanvasAgg(drawn.figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def _through_gymnasium(name: str, state: Any, params: Any) -> np.ndarray:
    require("render", "pygame", purpose=f"Drawing {name}")
    # Without a screen or a sound card, pygame would complain about them at every frame.
    process.default_variables(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
    from gymnax.visualize.vis_gym import render_gym_frame

    return np.asarray(render_gym_frame(name, state, params))


def _cells(grid: Any) -> np.ndarray:
    """A colour for each channel, on black. Where several are set, the last one shows."""
    from matplotlib import colormaps

    channels = np.arange(1, grid.shape[-1] + 1)
    top = np.where(np.asarray(grid) > 0, channels, 0).max(-1)
    return np.where(top[..., None] > 0, colormaps["tab10"](top - 1, bytes=True)[..., :3], 0)
