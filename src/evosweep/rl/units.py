"""Makes a `Task` of an environment, by converting its observations and actions to a network's.

A network sees one float32 array, and gives a discrete action or a flat vector in [-1, 1].
"""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.core.goal import RETURN, TASK_WEIGHT, WEIGHT, Goal, find_metric
from evosweep.core.nested import flatten
from evosweep.core.step import Step
from evosweep.core.trees import all_finite
from evosweep.rl.spaces import kind_of
from evosweep.rl.task import Task

_ONLY_THE_RETURN = Goal()


def in_network_units(env: Env, goal: Goal = _ONLY_THE_RETURN, weights: Iterable[str] = ()) -> Task:
    """The environment with a network's observations and actions. Its spaces stay its own.

    A step that takes or gives a value that is not finite ends the episode with a reward of NaN.
    Otherwise a broken simulation could score well, since no comparison with NaN ends an episode.

    Args:
        weights: The names of the training reward's hyperparameters.

    Raises:
        InputError: The goal or a weight names a metric that the environment does not give.
    """
    observations, actions = kind_of(env.observation_space), kind_of(env.action_space)
    key = jax.eval_shape(jax.random.key, 0)
    before, after, info = jax.eval_shape(lambda key: _first_step(key, env), key)
    terms = _terms(sorted(weights), info)

    def settled(state: Any) -> Any:
        return jax.tree.map(_widen, state, before, after)

    def reset(key: jax.Array) -> tuple[Any, jax.Array]:
        state, obs = env.reset(key)
        return settled(state), observations.features(obs)

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Step]:
        state, result = env.step(key, state, actions.to_env(action))
        obs, info = observations.features(result.obs), _flat_info(result)
        reward = jnp.asarray(result.reward, jnp.float32).reshape(())
        terminated = jnp.asarray(result.terminated, bool).reshape(())
        truncated = jnp.asarray(result.truncated, bool).reshape(())
        finite = all_finite((obs, reward, action, [info[name] for name in terms.values()]))
        reward = jnp.where(finite, reward, jnp.nan)
        return settled(state), Step(obs, reward, terminated | ~finite, truncated, info)

    chosen = {find_metric(k, info, f"metrics.{k}"): how for k, how in goal.metrics.items()}
    return Task(
        *(reset, step, env.observation_space, env.action_space, env.max_steps, env.render),
        metrics={name: chosen.get(name, "sum") for name in info},
        fitness=_spelled_as_in(info, goal.fitness),
        sampled=goal.scoring.actions == "sampled",
        terms=terms,
        open_ended=env.open_ended,
        simulator=getattr(env, "simulator", None),
        images=getattr(env, "images", {}),
    )


def _terms(weights: list[str], info: Mapping[str, Any]) -> dict[str, str]:
    if TASK_WEIGHT in weights and "task" in info:
        raise InputError(
            f"{TASK_WEIGHT}: this could weigh the task's own reward, or its metric 'task'. Rename "
            f"the metric."
        )
    return {
        weight: find_metric(weight.removeprefix(WEIGHT), info, weight, "task")
        for weight in weights
        if weight != TASK_WEIGHT
    }


def _spelled_as_in(info: Mapping[str, Any], fitness: str) -> str:
    name = fitness.removeprefix("-")
    sign = fitness.removesuffix(name)
    return fitness if name == RETURN else sign + find_metric(name, info, "fitness", RETURN)


def _first_step(key: jax.Array, env: Env) -> tuple[Any, Any, dict[str, jax.Array]]:
    state, _ = env.reset(key)
    actions = kind_of(env.action_space)
    following, result = env.step(key, state, actions.to_env(actions.random_action(key)))
    return state, following, _flat_info(result)


def _flat_info(result: Step) -> dict[str, jax.Array]:
    flat = flatten(result.info, "/")
    return {name: jnp.asarray(value, jnp.float32).reshape(()) for name, value in flat.items()}


def _widen(leaf: Any, before: jax.ShapeDtypeStruct, after: jax.ShapeDtypeStruct) -> jax.Array:
    """Gives a leaf one dtype for good: environments often reset a float field to a plain 0."""
    if jnp.issubdtype(after.dtype, jax.dtypes.prng_key):
        return leaf
    return jnp.asarray(leaf, jnp.result_type(before, after))
