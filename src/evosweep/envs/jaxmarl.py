"""Games from JaxMARL, in which all agents move at once."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.arguments import Arguments
from evosweep.core.env import (
    MASK,
    STEP_CAP,
    Box,
    Discrete,
    Env,
    MultiBinary,
    MultiDiscrete,
    Space,
    declared_limits,
)
from evosweep.core.errors import InputError
from evosweep.core.game import Game
from evosweep.core.step import Step
from evosweep.core.trees import ravel, stack, take
from evosweep.envs import EnvConfig, import_suite, spelled_as_in
from evosweep.envs._games import as_env, tuning_of


class Config(EnvConfig):
    params: Arguments = Arguments()
    cooperative: bool = True
    global_state: bool = False

    def resolved(self) -> "Config":
        name = spelled_as_in(_jaxmarl().registered_envs, self.name, "JaxMARL")
        return self.model_copy(update={"name": name})


def kinds_of(config: Config) -> list[str]:
    return tuning_of(_game(config))


def build(config: Config) -> Env:
    return as_env(_game(config), config.max_steps)


def _game(config: Config) -> Game:
    try:
        env = _jaxmarl().make(config.name, **config.params)
    except (TypeError, ValueError) as error:
        raise InputError(f"env: JaxMARL cannot make {config.name}: {error}") from None
    return from_jaxmarl(env, config.cooperative, config.global_state)


def from_jaxmarl(env: Any, cooperative: bool, global_state: bool) -> Game:
    agents, limit = list(env.agents), next(iter(declared_limits([env]).values()), STEP_CAP)
    first_obs, first_state = jax.eval_shape(env.reset, jax.random.key(0))
    if not (isinstance(first_obs, Mapping) and first_obs.keys() >= {*agents}):
        raise InputError(f"env: {type(env).__name__} does not give its observations by agent.")
    actions = [_space(env.action_space(agent)) for agent in agents]
    forms = [f"{first_obs[x].shape} and {space}" for x, space in zip(agents, actions, strict=True)]
    for agent, form in zip(agents, forms, strict=True):
        if form != forms[0]:
            raise InputError(
                f"env: one policy plays all seats, but the spaces of {agents[0]} are {forms[0]}, "
                f"and those of {agent} are {form}."
            )
    is_masked = isinstance(actions[0], Discrete) and _has_masks(env, first_state)

    def observed(obs: Any, state: Any) -> dict[str, jax.Array]:
        parts = {"observation": stack([obs[agent] for agent in agents])}
        if is_masked:
            legal = env.get_avail_actions(state)
            parts[MASK] = stack([legal[agent] for agent in agents]).astype(bool)
        if global_state:
            whole = ravel(obs.get("world_state", parts["observation"]))
            parts["state"] = jnp.tile(whole, (len(agents), 1))
        return parts

    def reset(key: jax.Array) -> tuple[Any, Any]:
        obs, state = env.reset(key)
        return (state, 0), observed(obs, state)

    def step(key: jax.Array, timed: Any, action: Any) -> tuple[Any, Step]:
        by_agent = {agent: take(action, seat) for seat, agent in enumerate(agents)}
        obs, state, rewards, dones, _ = env.step_env(key, timed[0], by_agent)
        reward = jnp.stack([jnp.float32(rewards[agent]).reshape(()) for agent in agents])
        is_over, time = dones["__all__"], timed[1] + 1  # JaxMARL does not say why a game ends
        return (state, time), Step(observed(obs, state), reward, is_over & (time < limit), is_over)

    observations: dict[str, Space] = {
        name: MultiBinary(x.shape[1:]) if name == MASK else Box(-np.inf, np.inf, x.shape[1:])
        for name, x in jax.eval_shape(reset, jax.random.key(0))[1].items()
    }
    return Game(
        reset, step, observations, actions[0], len(agents), STEP_CAP, cooperative=cooperative
    )


def _has_masks(env: Any, state: Any) -> bool:
    try:
        jax.eval_shape(env.get_avail_actions, state)
    except NotImplementedError:
        return False
    return True


def _space(space: Any) -> Space:
    if hasattr(space, "n"):
        return Discrete(int(space.n))
    if hasattr(space, "num_categories"):
        return MultiDiscrete(np.asarray(space.num_categories))
    if hasattr(space, "low"):
        return Box(space.low, space.high, space.shape)
    raise InputError(f"env: actions of JaxMARL's {type(space).__name__} are not supported.")


def _jaxmarl() -> ModuleType:
    return import_suite("jaxmarl", "jaxmarl")
