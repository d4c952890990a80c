"""Converts between an environment's own observations and actions and those of a network.

A network sees one float32 array, and gives a discrete action or a flat vector in [-1, 1].
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.env import ActionSpace, Box, Discrete, Env, ObservationSpace, Step
from evosweep.core.trees import all_finite


def feature_shape(space: ObservationSpace) -> tuple[int, ...]:
    """Grids (height, width, channels) keep their shape. Everything else is flat."""
    if isinstance(space, Mapping):
        return (sum(math.prod(feature_shape(part)) for part in space.values()),)
    if isinstance(space, Discrete):
        return (space.n,)
    return space.shape if len(space.shape) == 3 else (math.prod(space.shape),)


def features(space: ObservationSpace, obs: Any) -> jax.Array:
    """One observation as an array. A dictionary's parts are joined in the order of their names."""
    if isinstance(space, Mapping):
        return jnp.concatenate([features(space[name], obs[name]).ravel() for name in sorted(space)])
    if isinstance(space, Discrete):
        return jax.nn.one_hot(obs, space.n, dtype=jnp.float32)
    return jnp.asarray(obs, jnp.float32).reshape(feature_shape(space))


def parts(space: ObservationSpace, name: str = "obs") -> dict[str, Box | Discrete]:
    """A space's arrays in the order of the features: `obs` alone, or such as `obs.position`."""
    if not isinstance(space, Mapping):
        return {name: space}
    return {k: v for key in sorted(space) for k, v in parts(space[key], f"{name}.{key}").items()}


def split_features(space: ObservationSpace, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of flattened features that belong to each of the `parts`."""
    ends = np.cumsum([math.prod(feature_shape(part)) for part in parts(space).values()])
    return dict(zip(parts(space), np.split(rows, ends[:-1], axis=1), strict=True))


def action_size(space: ActionSpace) -> int:
    """The number of choices, or of continuous dimensions."""
    return space.n if isinstance(space, Discrete) else math.prod(space.shape)


def action_scale(space: Box) -> tuple[np.ndarray, np.ndarray]:
    """The middle and half the width of each dimension; 0 and 1 for one that lacks a bound."""
    bounded = np.isfinite(space.low) & np.isfinite(space.high)
    low, high = np.where(bounded, space.low, -1), np.where(bounded, space.high, 1)
    return high / 2 + low / 2, high / 2 - low / 2


def to_env_action(space: ActionSpace, action: jax.Array) -> jax.Array:
    if isinstance(space, Discrete):
        return action
    middle, half_width = action_scale(space)
    return jnp.clip(middle + half_width * action.reshape(space.shape), space.low, space.high)


def random_action(key: jax.Array, space: ActionSpace) -> jax.Array:
    """A uniformly random action, in a network's units."""
    if isinstance(space, Discrete):
        return jax.random.randint(key, (), 0, space.n)
    return jax.random.uniform(key, (action_size(space),), minval=-1, maxval=1)


def in_network_units(env: Env) -> Env:
    """The environment with a network's observations and actions. Its spaces stay its own.

    A step that gives a value that is not finite ends the episode with a reward of NaN. Otherwise a
    broken simulation could score well, since no comparison with NaN ever ends an episode.
    """
    key = jax.eval_shape(jax.random.key, 0)
    before, after = jax.eval_shape(lambda key: _first_states(key, env), key)

    def settled(state: Any) -> Any:
        return jax.tree.map(_widen, state, before, after)

    def reset(key: jax.Array) -> tuple[Any, jax.Array]:
        state, obs = env.reset(key)
        return settled(state), features(env.observation_space, obs)

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Step]:
        state, result = env.step(key, state, to_env_action(env.action_space, action))
        obs = features(env.observation_space, result.obs)
        reward = jnp.asarray(result.reward, jnp.float32).reshape(())
        terminated = jnp.asarray(result.terminated, bool).reshape(())
        truncated = jnp.asarray(result.truncated, bool).reshape(())
        finite = all_finite((obs, reward))
        reward = jnp.where(finite, reward, jnp.nan)
        return settled(state), Step(obs, reward, terminated | ~finite, truncated)

    return dataclasses.replace(env, reset=reset, step=step)


def _first_states(key: jax.Array, env: Env) -> tuple[Any, Any]:
    state, _ = env.reset(key)
    action = to_env_action(env.action_space, random_action(key, env.action_space))
    return state, env.step(key, state, action)[0]


def _widen(leaf: Any, before: jax.ShapeDtypeStruct, after: jax.ShapeDtypeStruct) -> jax.Array:
    """Gives a leaf one dtype for good: environments often reset a float field to a plain 0."""
    if jnp.issubdtype(after.dtype, jax.dtypes.prng_key):
        return leaf
    return jnp.asarray(leaf, jnp.result_type(before, after))
