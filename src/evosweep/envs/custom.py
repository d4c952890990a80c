"""The user's own environment, which `env.factory` makes from `env.params`."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.core.game import Game, GameSettings
from evosweep.core.metrics import objectives
from evosweep.core.step import Step
from evosweep.envs import EnvConfig
from evosweep.envs._contract import check_contract
from evosweep.envs._games import as_env, tuning_of
from evosweep.envs.brax import from_brax
from evosweep.envs.gymnasium import simulated, source_of
from evosweep.envs.gymnax import from_gymnax
from evosweep.envs.jaxmarl import from_jaxmarl
from evosweep.envs.jumanji import from_jumanji
from evosweep.envs.pgx import from_pgx
from evosweep.envs.playground import from_playground
from evosweep.plugins import sources
from evosweep.plugins.factory import OBJECT, Factory, all_arguments
from evosweep.plugins.modules import naming_extras
from evosweep.rl.frames import framed
from evosweep.simulators.instances import MANY_ARE_NEEDED
from evosweep.simulators.source import SimulatorSettings, Source

# By the package and the name of their base class, so that none has to be imported to ask.
_SUITES = {
    ("gymnasium", "Env"): "gymnasium",
    ("pettingzoo", "AECEnv"): "pettingzoo",
    ("pettingzoo", "ParallelEnv"): "pettingzoo",
    ("mujoco_playground", "MjxEnv"): "playground",
    ("brax", "Env"): "brax",
    ("jumanji", "Environment"): "jumanji",
}
_SIMULATORS = "gymnasium", "pettingzoo"
_ADAPTERS: dict[str | None, Callable[[Any, int | None], Env]] = {
    "playground": from_playground,
    "brax": from_brax,
}
_SINGLE = " Return a single environment: evosweep makes as many as it needs."
_NEAR_MISSES = {
    ("gymnasium", "VectorEnv"): _SINGLE,
    ("stable_baselines3", "VecEnv"): _SINGLE,
    ("gym", "Env"): " The package shimmy converts one of the older Gym.",
}


class Config(Factory, SimulatorSettings, GameSettings, EnvConfig):
    section = "env"
    no_parameters = "Make it an argument of the function that returns the environment."

    name: str = ""  # the factory by default

    def resolved(self) -> "Config":
        with naming_extras("env: it"):
            pinned = self.pinned()
        return pinned.model_copy(update={"name": self.name or self.factory.removeprefix(OBJECT)})

    def arguments(self) -> dict[str, Any]:
        return all_arguments(self.function(), self.params)


def kinds_of(config: Config) -> list[str]:
    """Those of a game, or the suite whose base class it has. Only calling the factory can tell."""
    made = _try_out(config)
    game = framed(build(config)).game if _suite(made) == "pettingzoo" else _as_game(made, config)
    return tuning_of(game) if game else list(filter(None, [_suite(made)]))


def build(config: Config) -> Env:
    env = _build(config)
    for key, field in GameSettings.model_fields.items():
        if getattr(config, key) != field.default and not framed(env).game:
            raise InputError(f"env.{key}: it is for a game, and {config.name} has one seat.")
    return env


def _build(config: Config) -> Env:
    is_tried = config.key in config.trials.found
    made = None if is_tried else _try_out(config)
    if is_tried or _suite(made) in _SIMULATORS:
        if not config.makes_anew:
            raise InputError(MANY_ARE_NEEDED)
        return simulated(_source(config), config)
    env = adapt(made, config)
    for key, field in SimulatorSettings.model_fields.items():
        is_stored = key in ("fallback_max_steps", "find_images")  # a record does not tell its kind
        if getattr(config, key) != field.default and not is_stored:
            raise InputError(f"env.{key}: it is for a simulator, and {config.name} is JAX.")
    check_contract(env)
    return env


def make(config: Config, changes: Mapping[str, Any]) -> Any:
    return config.function()(**{**config.params, **changes})


def _try_out(config: Config) -> Any:
    """Calls the factory, to see what it makes. A simulator is closed again, and made where used."""
    if config.makes_anew:
        # Before it is known to be a simulator, or workers would get what the call leaves behind,
        # such as a flag that an engine has been started.
        _source(config).parcel()
    made = config.make()
    if _suite(made) not in _SIMULATORS:
        config.trials.parcels[config.model_dump_json()] = None  # it has no workers
    elif config.makes_anew:
        made.close()
    return made


def _source(config: Config) -> Source:
    files = sources.loaded_own_files() if config.is_object else config.files()
    return source_of(partial(config.function(), **config.params), files, config)


def _suite(made: Any) -> str | None:
    return next((suite for base, suite in _SUITES.items() if base in _classes(made)), None)


def _classes(made: Any) -> set[tuple[str, str]]:
    return {(cls.__module__.partition(".")[0], cls.__name__) for cls in type(made).__mro__}


def adapt(made: Any, config: Config) -> Env:
    """The parts of a vector reward become metrics, and their sum the task's own reward."""
    if game := _as_game(made, config):
        return as_env(game, config.max_steps)
    env = _as_env(made, config)

    def step(key: jax.Array, state: Any, action: Any) -> Any:
        result: Any = env.step(key, state, action)
        match result:  # The contract names the fault in anything else.
            case (after, Step(reward=jax.Array() | np.ndarray() as parts, info=Mapping()) as whole):
                if parts.ndim == 1 and parts.size > 1:
                    info = {**whole.info, **objectives(parts)}
                    return after, whole._replace(reward=parts.sum(), info=info)
        return result

    return dataclasses.replace(env, step=step)


def _as_game(made: Any, config: Config) -> Game | None:
    packages = {package for package, _ in _classes(made)}
    if "jaxmarl" in packages:
        return config.applied_to(from_jaxmarl(made, True, config.global_state))
    made = from_pgx(made) if "pgx" in packages else made
    if not isinstance(made, Game):
        return None
    if config.global_state:
        raise InputError("env.global_state: only games of JaxMARL and PettingZoo have one.")
    return config.applied_to(made)


def _as_env(made: Any, config: Config) -> Env:
    if isinstance(made, Env):
        if config.max_steps:
            return dataclasses.replace(made, max_steps=config.max_steps, open_ended=False)
        return made
    if _is_gymnax(made):
        return from_gymnax(made, getattr(made, "default_params", None), config.max_steps)
    if isinstance(made, tuple) and len(made) == 2 and _is_gymnax(made[0]):
        return from_gymnax(made[0], made[1], config.max_steps)
    if _suite(made) == "jumanji":
        return from_jumanji(made, config.max_steps, config.fallback_max_steps)
    if adapter := _ADAPTERS.get(_suite(made)):
        return adapter(made, config.max_steps)
    advice = "".join(text for base, text in _NEAR_MISSES.items() if base in _classes(made))
    raise InputError(
        f"env.factory: {config.name} returned {type(made).__name__}. It must return an "
        f"evosweep.Env or Game, a gymnasium.Env, an environment of Brax, Playground, Jumanji, "
        f"pgx, JaxMARL, PettingZoo or gymnax, or one of gymnax and its params.{advice}"
    )


def _is_gymnax(env: Any) -> bool:
    """Gymnasium has the same names, but its spaces are not functions."""
    names = "reset", "step", "observation_space", "action_space"
    return not isinstance(env, type) and all(callable(getattr(env, name, None)) for name in names)
