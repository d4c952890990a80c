"""Environments from gymnax."""

import dataclasses
from typing import Any

import jax

from evosweep.core.env import Box, Discrete, Env, Step
from evosweep.core.errors import InputError, suggest
from evosweep.envs import EnvConfig


class Config(EnvConfig):
    params: dict[str, bool | int | float] = {}  # noqa: RUF012 - pydantic copies defaults

    def resolved(self) -> "Config":
        import gymnax  # two seconds, which a config with a mistake elsewhere need not wait for

        names = {name.lower(): name for name in gymnax.registered_envs}
        if self.name.lower() not in names:
            hint = suggest(self.name, names.values())
            raise InputError(f"env.name: gymnax has no environment '{self.name}'. {hint}")
        return self.model_copy(update={"name": names[self.name.lower()]})


def build(config: Config) -> Env:
    import gymnax

    env, params = gymnax.make(config.name)
    known = [field.name for field in dataclasses.fields(params)]
    for name in config.params:
        if name not in known:
            hint = suggest(name, known)
            raise InputError(f"env.params.{name}: {config.name} has no such parameter. {hint}")
    params = params.replace(**config.params)
    if config.max_steps:
        params = params.replace(max_steps_in_episode=config.max_steps)
    return from_gymnax(env, params)


def from_gymnax(env: Any, params: Any) -> Env:
    """Uses the raw transition, `step_env`, because gymnax's own `step` resets as it goes."""

    def reset(key: jax.Array) -> tuple[Any, Any]:
        obs, state = env.reset_env(key, params)
        return state, obs

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Step]:
        obs, state, reward, terminated, _ = env.step_env(key, state, action, params)
        return state, Step(obs, reward, terminated, env.is_truncated(state, params))

    return Env(
        reset=reset,
        step=step,
        observation_space=_space(env.observation_space(params)),
        action_space=_space(env.action_space(params)),
        max_steps=int(params.max_steps_in_episode),
    )


def _space(space: Any) -> Any:
    from gymnax.environments import spaces

    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n))
    if isinstance(space, spaces.Box):
        return Box(space.low, space.high, space.shape)
    if isinstance(space, spaces.Dict):
        return {name: _space(part) for name, part in space.spaces.items()}
    raise InputError(f"env: a space of type {type(space).__name__} is not supported.")
