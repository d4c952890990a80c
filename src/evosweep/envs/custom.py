"""The user's own environment, which `env.factory` makes from `env.params`."""

import dataclasses
from typing import Any

from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.envs import EnvConfig
from evosweep.envs._contract import check_contract
from evosweep.envs.gymnax import from_gymnax
from evosweep.plugins.factory import Factory


class Config(Factory, EnvConfig):
    section = "env"

    name: str = ""  # the factory by default

    def resolved(self) -> "Config":
        return self.pinned().model_copy(update={"name": self.name or self.factory})


def build(config: Config) -> Env:
    env = _adapted(config.function()(**config.params), config)
    check_contract(env)
    return env


def _adapted(made: Any, config: Config) -> Env:
    if isinstance(made, Env):
        return dataclasses.replace(made, max_steps=config.max_steps or made.max_steps)
    if _is_gymnax(made):
        return from_gymnax(made, getattr(made, "default_params", None), config.max_steps)
    if isinstance(made, tuple) and len(made) == 2 and _is_gymnax(made[0]):
        return from_gymnax(made[0], made[1], config.max_steps)
    raise InputError(
        f"env.factory: {config.factory} returned {type(made).__name__}. It must return an "
        f"evosweep.Env, a gymnax environment, or such an environment and its params."
    )


def _is_gymnax(env: Any) -> bool:
    """Gymnasium has the same names, but its spaces are not functions."""
    names = "reset", "step", "observation_space", "action_space"
    return not isinstance(env, type) and all(callable(getattr(env, name, None)) for name in names)
