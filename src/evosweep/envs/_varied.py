"""An environment whose own parameters have other values in each episode.

A JAX environment is made anew while it is traced, with tracers among its arguments, so one program
serves all values. A simulator is sent the values with each episode's seed.
"""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from evosweep.core.env import LIMIT_NAMES, Env
from evosweep.core.errors import InputError, suggest
from evosweep.core.space import Space
from evosweep.core.step import Step
from evosweep.core.variation import (
    PARAMETER,
    Curriculum,
    Parameters,
    Range,
    changed_arguments,
    parameters_among,
    parameters_in,
)
from evosweep.envs import EnvConfig, build_with
from evosweep.envs._contract import own_frames
from evosweep.rl.frames import FramedEnv, framed
from evosweep.rl.spaces import random_action
from evosweep.rl.variation import Variation


class Varied(NamedTuple):
    """The state of a JAX environment, with the values that its episode began with."""

    inner: Any
    parameters: Parameters


def own_values(config: EnvConfig, env: Env, keys: Mapping[str, str]) -> dict[str, float]:
    """What these parameters are in the task itself.

    Args:
        keys: For each of their names, the config's key that an error names.
    """
    if not keys:
        return {}
    if framed(env).game:
        raise InputError(f"{next(iter(keys.values()))}: a game's parameters cannot vary.")
    simulator = framed(env).simulator
    found = simulator.parameters() if simulator else parameters_among(config.arguments())
    known = {name: x for name, x in found.items() if name not in LIMIT_NAMES}
    for name, key in keys.items():
        if name not in known:
            hint = suggest(name, known) if known else config.no_parameters
            raise InputError(f"{key}: {config.name} has no number '{name}' that can vary. {hint}")
    return {name: known[name] for name in keys}


def varied(
    config: EnvConfig,
    env: Env,
    ranges: Mapping[str, Range],
    curricula: Mapping[str, Curriculum] = {},
    searched: Collection[str] = (),
) -> Env:
    """The environment that the config builds, with those parameters varied.

    Args:
        searched: Those in which members differ.
    """
    keys = _keys(ranges, curricula, searched)
    if not keys:
        return env
    variation = Variation(own_values(config, env, keys), ranges, curricula)
    for key, name, value in _bounds(variation):
        if isinstance(variation.own[name], int) and value % 1:
            raise InputError(
                f"{key}: expected whole numbers, got {value:g}. For fractions, write the default "
                f"of {name} as {float(variation.own[name])}."
            )
    whole = dataclasses.replace(framed(env), variation=variation)
    if whole.simulator:
        return _simulated(whole)
    traced = _traced(config, whole)
    _check_traceable(traced, ", ".join(keys.values()))
    return traced


def check_varied(env: Env, space: Space) -> list[str]:
    """Refuses values that do not suit the task, or change nothing. Returns notes for the user."""
    whole = framed(env)
    variation, simulator = whole.variation, whole.simulator
    if variation is None:
        return []
    keys = _keys(variation.ranges, variation.curricula, parameters_in(space))
    if simulator is None:
        for name in sorted(variation.own.keys() - _in_effect(whole)):
            raise InputError(f"{keys[name]}: the environment's reset and step do not use {name}.")
        return []
    searched = [
        (key, name, x)
        for name, key in keys.items()
        if PARAMETER + name in space
        for x in space[PARAMETER + name].extremes
    ]
    own = variation.own
    ends = [*_bounds(variation), *searched]
    trials = [(f"{key} at {x:g}", {name: type(own[name])(x)}) for key, name, x in ends]
    effects = zip(trials, simulator.try_parameters(trials), strict=True)
    shown = {name for (_, values), differs in effects if differs for name in values}
    return [
        f"{keys[name]} changed nothing in a short trial. Check that the simulator reads {name}."
        for name in sorted(own.keys() - shown)
    ]


def _keys(
    ranges: Collection[str], curricula: Collection[str], searched: Collection[str]
) -> dict[str, str]:
    """For each parameter that varies, a key of the config that says so."""
    keys = {name: f"randomize.{name}" for name in ranges}
    keys |= {name: f"curriculum.{name}" for name in curricula}
    for name in searched:
        if name in keys:
            raise InputError(f"{keys[name]} sets what space.env.{name} searches. Drop one of them.")
        keys[name] = f"space.env.{name}"
    return keys


def _bounds(variation: Variation) -> Iterator[tuple[str, str, float]]:
    """Each end of each range, with its key and its parameter."""
    ranges = [(f"randomize.{name}", name, x) for name, x in variation.ranges.items()]
    for name, each in variation.curricula.items():
        ranges += [(f"curriculum.{name}.{x}", name, getattr(each, x)) for x in ("easy", "hard")]
    for key, name, bounds in ranges:
        yield from ((key, name, x) for x in (sorted({bounds.low, bounds.high}) if bounds else ()))


def _simulated(env: FramedEnv) -> FramedEnv:
    simulator = env.simulator
    assert simulator

    def reset(key: jax.Array, variation: Any = env.variation) -> tuple[Any, Any]:
        return env.stack.begin(*simulator.reset(key, variation.draw(key)))

    return dataclasses.replace(env, reset=reset)


def _traced(config: EnvConfig, env: FramedEnv) -> FramedEnv:
    arguments = config.arguments()

    def made(values: Parameters) -> Env:
        return build_with(config, changed_arguments(arguments, values))

    # Jitted, so that the environment is made once however often training refers to it.
    @jax.jit
    def begin(key: jax.Array, values: Parameters) -> tuple[Varied, Any]:
        inner, obs = made(values).reset(key)
        return Varied(inner, values), obs

    @jax.jit
    def step(key: jax.Array, state: Varied, action: Any) -> tuple[Varied, Step]:
        inner, result = made(state.parameters).step(key, state.inner, action)
        return state._replace(inner=inner), result

    def reset(key: jax.Array, variation: Any = env.variation) -> tuple[Varied, Any]:
        begun: tuple[Varied, Any] = begin(key, variation.draw(key))
        return begun

    @functools.lru_cache(1)
    def renderer(*values: tuple[str, float]) -> Any:
        return made(dict(values)).render

    def render(state: Varied) -> Any:
        values = ((name, np.asarray(x).item()) for name, x in state.parameters.items())
        return renderer(*values)(state.inner)

    return dataclasses.replace(env, reset=reset, step=step, render=env.render and render)


def _check_traceable(env: Env, keys: str) -> None:
    """The environment has worked with plain numbers, so any failure is due to traced ones."""
    try:
        jax.eval_shape(_first_step(env), jax.eval_shape(jax.random.key, 0))
    except Exception as error:
        raise InputError(
            f"{keys}: a parameter that varies is a traced array, which this environment cannot "
            f"take. It must not decide a shape, a space or a time limit, or be given to Python's "
            f"`if` or to NumPy.\n{own_frames(error)}\n{str(error).splitlines()[0]}"
        ) from None


def _first_step(env: Env) -> Callable[..., Any]:

    def first_step(key: jax.Array, *variation: Variation) -> Any:
        state, obs = env.reset(key, *variation)
        state, result = env.step(key, state, random_action(key, env.action_space))
        return obs, state.inner, result

    return first_step


def _in_effect(env: FramedEnv) -> set[str]:
    """The parameters on which anything in an episode's first step depends."""
    assert env.variation
    own = env.variation.own

    def first_step(hp: Mapping[str, jax.Array], key: jax.Array) -> Any:
        return _first_step(env)(key, Variation(own, hp=hp))

    hp = {PARAMETER + name: np.float32(x) for name, x in own.items()}
    program = jax.make_jaxpr(first_step)(hp, jax.eval_shape(jax.random.key, 0)).jaxpr
    _, is_used = dce_jaxpr(program, [True] * len(program.outvars))
    return {name for name, used in zip(sorted(own), is_used, strict=False) if used}
