"""Environments from Jumanji, and users' own that follow its interface."""

import inspect
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.arguments import Arguments
from evosweep.core.env import (
    LIMIT_NAMES,
    MASK,
    STEP_CAP,
    Box,
    Discrete,
    Env,
    MultiDiscrete,
    Space,
    declared_limits,
)
from evosweep.core.settings import Count
from evosweep.core.step import Step
from evosweep.envs import EnvConfig, as_in_defaults, import_suite, spelled_as_in
from evosweep.envs._contract import scalars
from evosweep.envs.gymnax import as_image
from evosweep.plugins.factory import all_arguments
from evosweep.rl.spaces import kind_of

_LIMITS = ("time_limit", *LIMIT_NAMES)


class Config(EnvConfig):
    params: Arguments = Arguments()
    fallback_max_steps: Count | None = None  # the limit if there is no `time_limit`

    def resolved(self) -> "Config":
        name = spelled_as_in(_jumanji().registered_environments(), self.name, "Jumanji")
        arguments = inspect.signature(type(_jumanji().make(name))).parameters if self.params else {}
        params = as_in_defaults(self.params, {k: x.default for k, x in arguments.items()}, name)
        return self.model_copy(update={"name": name, "params": params})

    def arguments(self) -> dict[str, Any]:
        registered = _jumanji().registration._REGISTRY[self.name].kwargs  # it has no public way
        return all_arguments(type(make(self, {})), {**registered, **self.params})


def build(config: Config) -> Env:
    return adapt(make(config, {}), config)


def make(config: Config, changes: Mapping[str, Any]) -> Any:
    return _jumanji().make(config.name, **{**config.params, **changes})


def adapt(env: Any, config: Config) -> Env:
    return from_jumanji(env, config.max_steps, config.fallback_max_steps)


def from_jumanji(env: Any, max_steps: int | None = None, fallback: int | None = None) -> Env:
    """One policy controls all the agents of an environment, and earns the sum of their rewards."""
    observations = _observed(env.observation_spec)
    mask = observations.get(MASK) if isinstance(observations, Mapping) else None
    actions, to_theirs = _actions(env.action_spec, mask)

    def observe(theirs: Any) -> Any:
        obs = _parts(observations, theirs)
        return obs if mask is None else obs | {MASK: _never_empty(obs[MASK], actions)}

    def reset(key: jax.Array) -> tuple[Any, Any]:
        # Jumanji is written for keys as plain arrays, which it keeps in the state.
        state, first = env.reset(jax.random.key_data(key))
        return state, observe(first.observation)

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Step]:
        # A copy, because some environments assign to the fields of their state.
        state, result = env.step(jax.tree.map(lambda leaf: leaf, state), to_theirs(action))
        obs, reward = observe(result.observation), jnp.sum(result.reward)
        last, final = result.last(), jnp.all(result.discount == 0)
        return state, Step(obs, reward, last & final, last & ~final, scalars(result.extras))

    if not max_steps and not getattr(env, "time_limit", None):
        max_steps = fallback
    limit = max_steps or next(iter(declared_limits([env], _LIMITS).values()), None)
    parts = reset, step, observations, actions, limit or STEP_CAP, _renderer(env)
    return Env(*parts, open_ended=not limit)


def _renderer(env: Any) -> Callable[[Any], np.ndarray]:
    def render(state: Any) -> np.ndarray:
        import matplotlib.pyplot as plt

        drawn = env.render(state)  # None from a viewer that draws on the current figure
        return as_image(plt.gcf() if drawn is None else drawn)[..., :3]

    return render


def _jumanji() -> ModuleType:
    return import_suite("jumanji", "jumanji")


def _observed(spec: Any) -> Space:
    """Integers stay numbers, since Jumanji declares even a count of steps as discrete.

    Its bounds are left out: training needs none, and many an observation lies outside them.
    """
    specs = _jumanji().specs
    if isinstance(spec, specs.Array):
        return Box(-np.inf, np.inf, spec.shape)
    return {name: _observed(x) for name, x in vars(spec).items() if isinstance(x, specs.Spec)}


def _parts(space: Space, obs: Any) -> Any:
    if not isinstance(space, Mapping):
        return obs
    return {name: _parts(part, getattr(obs, name)) for name, part in space.items()}


def _never_empty(mask: jax.Array, actions: Space) -> jax.Array:
    """Some episodes go on with no legal option left. Then every option is offered."""
    choices = kind_of(actions).choices
    if sum(choices) != mask.size:  # which the contract refuses, if there is a choice to mask
        return mask
    rows = jnp.split(mask.ravel(), np.cumsum(choices)[:-1])
    filled = [jnp.where(row.any(), row, jnp.ones_like(row)) for row in rows]
    return jnp.concatenate(filled).reshape(mask.shape)


def _actions(spec: Any, mask: Any) -> tuple[Space, Callable[[jax.Array], jax.Array]]:
    """The action space, and the way from one of its actions to one of the environment's."""

    def as_declared(action: jax.Array) -> jax.Array:
        return jnp.asarray(action, spec.dtype)

    if not hasattr(spec, "num_values"):
        if mask is not None and jnp.issubdtype(spec.dtype, jnp.integer):
            return MultiDiscrete(np.full(spec.shape, mask.shape[-1])), as_declared
        bounds = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
        return Box(*bounds, spec.shape, spec.dtype), as_declared
    if not spec.shape:
        return Discrete(int(spec.num_values)), as_declared
    counts = tuple(np.ravel(spec.num_values).tolist())
    if mask is None or mask.shape != counts:
        return MultiDiscrete(np.asarray(spec.num_values)), as_declared

    # The mask is of whole combinations, such as a row and a column, so those are the options.
    def unravel(action: jax.Array) -> jax.Array:
        return as_declared(jnp.stack(jnp.unravel_index(action, counts)))

    return Discrete(int(np.prod(counts))), unravel
