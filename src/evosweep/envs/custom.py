"""The user's own environment, which `env.factory` makes from `env.params`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.envs import EnvConfig
from evosweep.envs._contract import check_contract
from evosweep.envs.brax import from_brax
from evosweep.envs.gymnax import from_gymnax
from evosweep.envs.jumanji import from_jumanji
from evosweep.envs.playground import from_playground
from evosweep.plugins import digests
from evosweep.plugins.factory import OBJECT, Factory
from evosweep.rl.spaces import kind_of

# By the package and the name of their base class, so that none has to be imported to ask.
_SUITES: dict[tuple[str, str], Callable[[Any, int | None], Env]] = {
    ("mujoco_playground", "MjxEnv"): from_playground,
    ("brax", "Env"): from_brax,
    ("jumanji", "Environment"): from_jumanji,
}


class Config(Factory, EnvConfig):
    section = "env"

    name: str = ""  # the factory by default

    def resolved(self) -> "Config":
        return self.pinned().model_copy(
            update={"name": self.name or self.factory.removeprefix(OBJECT)}
        )


def build(config: Config) -> Env:
    env = _adapted(config.make(), config)
    check_contract(env)
    return env


def computation(env: Env) -> str:
    """A hash of all that training can see of the environment."""
    actions, observations = kind_of(env.action_space), kind_of(env.observation_space)
    key = jax.eval_shape(jax.random.key, 0)
    action = jax.eval_shape(lambda key: actions.to_env(actions.random_action(key)), key)

    def first_step(key: jax.Array, action: Any) -> Any:
        state, obs = env.reset(key)
        return obs, env.step(key, state, action)

    declared = (
        actions.describe(as_action=True),
        observations.describe(as_action=False),
        int(env.max_steps),
    )
    return digests.of_value([digests.of_traced(first_step, key, action), *declared])


def _adapted(made: Any, config: Config) -> Env:
    if isinstance(made, Env):
        return dataclasses.replace(made, max_steps=config.max_steps or made.max_steps)
    if _is_gymnax(made):
        return from_gymnax(made, getattr(made, "default_params", None), config.max_steps)
    if isinstance(made, tuple) and len(made) == 2 and _is_gymnax(made[0]):
        return from_gymnax(made[0], made[1], config.max_steps)
    classes = {(cls.__module__.partition(".")[0], cls.__name__) for cls in type(made).__mro__}
    for base, adapt in _SUITES.items():
        if base in classes:
            return adapt(made, config.max_steps)
    raise InputError(
        f"env.factory: {config.name} returned {type(made).__name__}. It must return an "
        f"evosweep.Env, an environment of Brax, Playground, Jumanji or gymnax, or one of gymnax "
        f"and its params."
    )


def _is_gymnax(env: Any) -> bool:
    """Gymnasium has the same names, but its spaces are not functions."""
    names = "reset", "step", "observation_space", "action_space"
    return not isinstance(env, type) and all(callable(getattr(env, name, None)) for name in names)
