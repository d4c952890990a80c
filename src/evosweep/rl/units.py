"""Converts between an environment's own observations and actions and those of a network.

A network sees one float32 array, and gives a discrete action or a flat vector in [-1, 1].
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from evosweep.core.env import Env, Step
from evosweep.core.trees import all_finite
from evosweep.rl.spaces import kind_of


def in_network_units(env: Env) -> Env:
    """The environment with a network's observations and actions. Its spaces stay its own.

    A step that takes or gives a value that is not finite ends the episode with a reward of NaN.
    Otherwise a broken simulation could score well, since no comparison with NaN ends an episode.
    """
    observations, actions = kind_of(env.observation_space), kind_of(env.action_space)
    key = jax.eval_shape(jax.random.key, 0)
    before, after = jax.eval_shape(lambda key: _first_states(key, env), key)

    def settled(state: Any) -> Any:
        return jax.tree.map(_widen, state, before, after)

    def reset(key: jax.Array) -> tuple[Any, jax.Array]:
        state, obs = env.reset(key)
        return settled(state), observations.features(obs)

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Step]:
        state, result = env.step(key, state, actions.to_env(action))
        obs = observations.features(result.obs)
        reward = jnp.asarray(result.reward, jnp.float32).reshape(())
        terminated = jnp.asarray(result.terminated, bool).reshape(())
        truncated = jnp.asarray(result.truncated, bool).reshape(())
        finite = all_finite((obs, reward, action))
        reward = jnp.where(finite, reward, jnp.nan)
        return settled(state), Step(obs, reward, terminated | ~finite, truncated)

    return dataclasses.replace(env, reset=reset, step=step)


def _first_states(key: jax.Array, env: Env) -> tuple[Any, Any]:
    state, _ = env.reset(key)
    actions = kind_of(env.action_space)
    return state, env.step(key, state, actions.to_env(actions.random_action(key)))[0]


def _widen(leaf: Any, before: jax.ShapeDtypeStruct, after: jax.ShapeDtypeStruct) -> jax.Array:
    """Gives a leaf one dtype for good: environments often reset a float field to a plain 0."""
    if jnp.issubdtype(after.dtype, jax.dtypes.prng_key):
        return leaf
    return jnp.asarray(leaf, jnp.result_type(before, after))
