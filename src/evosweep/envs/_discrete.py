"""Faults in discrete observations and action masks, which only playing shows.

Training could not make sense of either, so it looks for them first, as `check-env` does.
"""

from collections.abc import Iterator

import jax
import numpy as np

from evosweep.core.axes import Split
from evosweep.core.env import Env
from evosweep.rl import masks, rollout
from evosweep.rl.spaces import kind_of
from evosweep.rl.units import in_network_units

_ENVS, _STEPS = 16, 256


def may_have_faults(env: Env) -> bool:
    observations, actions = kind_of(env.observation_space), kind_of(env.action_space)
    return bool(observations.choices) or masks.mask_columns(observations, actions) is not None


def probe(env: Env) -> list[str]:
    """The faults that a random policy soon meets. Only an environment that can have any is run."""
    if not may_have_faults(env):
        return []
    inner = in_network_units(env)

    def collect(key: jax.Array) -> rollout.Transition:
        start_key, collect_key = jax.random.split(key)
        episodes, act = rollout.start_many(start_key, inner, _ENVS), rollout.random_policy(env)
        return rollout.collect(collect_key, inner, act, episodes, _STEPS, Split())[1]

    steps = jax.device_get(jax.jit(collect)(jax.random.key(0)))
    return discrete_faults(env, steps.obs, steps.next_obs)


def discrete_faults(env: Env, obs: np.ndarray, next_obs: np.ndarray) -> list[str]:
    """Args:
    obs: The features that were acted on, with any leading axes.
    next_obs: Those that followed. The last of an episode needs no legal action.
    """
    size = kind_of(env.observation_space).feature_size
    obs, next_obs = obs.reshape(-1, size), next_obs.reshape(-1, size)
    return [*_range_faults(env, np.concatenate([obs, next_obs])), *_mask_faults(env, obs)]


def _range_faults(env: Env, rows: np.ndarray) -> Iterator[str]:
    observations = kind_of(env.observation_space)
    kinds, columns = observations.arrays("obs"), observations.split_features(rows)
    broken = {name: ~np.isfinite(values).all(1) for name, values in columns.items()}
    # Where a simulation has diverged, the discrete parts follow it through no fault of their own.
    diverged = np.any([broken[name] for name in kinds if not kinds[name].choices], axis=0)
    for name, kind in kinds.items():
        if kind.choices and (broken[name] & ~diverged).any():
            yield f"{name} lay outside its space, {kind.members}."


def _mask_faults(env: Env, rows: np.ndarray) -> Iterator[str]:
    actions = kind_of(env.action_space)
    if (columns := masks.mask_columns(kind_of(env.observation_space), actions)) is None:
        return
    mask = rows[np.isfinite(rows).all(1), columns]
    if not np.isin(mask, (0, 1)).all():
        yield f"obs.{masks.MASK} must hold 1 for a legal option and 0 for any other."
    elif not all(x.any(1).all() for x in np.split(mask, np.cumsum(actions.choices)[:-1], axis=1)):
        yield (
            f"obs.{masks.MASK} left no option legal in an episode that went on. End the episode "
            f"there, or add an action that passes."
        )
