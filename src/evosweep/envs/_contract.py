"""Whether an environment keeps to the protocol, as far as training checks that before it starts.

Tracing shows most faults. Those in discrete observations and action masks show only in play, and
training could not make sense of them, so it looks for them first, as `check-env` does.
"""

import math
import numbers
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.axes import Split
from evosweep.core.env import MASK, ArraySpace, Discrete, Env
from evosweep.core.errors import InputError
from evosweep.core.nested import flatten
from evosweep.core.step import Step
from evosweep.plugins import sources
from evosweep.rl import kinds, rollout
from evosweep.rl.kinds import mask_faults
from evosweep.rl.spaces import kind_of, random_action
from evosweep.rl.task import in_network_units

_TRACED = {
    jax.errors.TracerBoolConversionError: (
        "branches in Python on a traced value. Replace `if`, `while`, `and`, `or`, `min` and `max` "
        "with jnp.where, jax.lax.cond, &, |, jnp.minimum and jnp.maximum."
    ),
    jax.errors.TracerArrayConversionError: "gives a traced value to NumPy. Use jax.numpy.",
    jax.errors.TracerIntegerConversionError: (
        "uses a traced value as a Python index or count. Index a jax.numpy array instead."
    ),
    jax.errors.NonConcreteBooleanIndexError: (
        "indexes with a traced mask, so the result has no fixed shape. Use jnp.where."
    ),
    jax.errors.ConcretizationTypeError: (
        "needs a traced value as a Python number or a shape. Keep it an array, of a fixed shape."
    ),
}

_ENVS, _STEPS = 16, 256


class Trace(NamedTuple):
    """The shapes and dtypes of what `reset` gives, and of what `step` makes of that."""

    state: Any
    obs: Any
    next_state: Any
    step: Step


def check_contract(env: Env) -> Trace:
    """Raises `InputError` with every fault that would keep training from working."""
    check_declarations(env)
    key = jax.eval_shape(jax.random.key, 0)
    action = jax.eval_shape(lambda key: random_action(key, env.action_space), key)
    state, obs = traced("reset", "state, obs", env.reset, key)
    refuse(_static_arrays("reset", state))
    next_state, step = traced("step", "state, Step(…)", env.step, key, state, action)
    if not isinstance(step, Step):
        refuse([f"step must return state, evosweep.Step(…), not state, {type(step).__name__}."])
    refuse(_static_arrays("step", next_state))
    refuse(
        [
            *_state_faults(state, next_state),
            *_observation_faults("reset", env.observation_space, obs),
            *_observation_faults("step", env.observation_space, step.obs),
            *_scalar_faults(step),
            *_info_faults(step.info),
        ]
    )
    refuse(probe(env))
    return Trace(state, obs, next_state, step)


def check_declarations(env: Env) -> None:
    refuse(_declaration_faults(env))


def named_leaves(name: str, tree: Any) -> dict[str, Any]:
    """The leaves as the user's code would write them, such as `state.position`."""
    found = jax.tree.leaves_with_path(tree)
    return {name + jax.tree_util.keystr(path): leaf for path, leaf in found}


def refuse(faults: Any) -> None:
    if faults := list(faults):
        raise InputError("\n".join(f"env: {fault}" for fault in faults))


def traced(name: str, expected: str, function: Callable[..., Any], *args: Any) -> tuple[Any, Any]:
    def checked(*args: Any) -> Any:
        result = function(*args)
        if not isinstance(result, tuple | list) or len(result) != 2:
            many = isinstance(result, tuple | list)
            found = f"{len(result)} values" if many else "a single value"
            refuse([f"{name} must return {expected}, not {found}."])
        refuse(
            f"{name} gives {where} as a {type(leaf).__name__}. JAX can carry only numbers and "
            f"arrays, in tuples, dictionaries, NamedTuples or flax.struct.dataclasses."
            for part, tree in zip(expected.split(", "), result, strict=True)
            for where, leaf in named_leaves(part, tree).items()
            if not isinstance(leaf, jax.Array | np.ndarray | np.generic | numbers.Number)
        )
        return tuple(result)

    try:
        return jax.eval_shape(checked, *args)
    except tuple(_TRACED) as error:
        advice = next(text for kind, text in _TRACED.items() if isinstance(error, kind))
        raise InputError(f"env: {name} {advice}\n{own_frames(error)}") from None


def own_frames(error: BaseException) -> str:
    """The part of a traceback that is in the user's code, or else its end."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not sources.is_installed(Path(frame.filename))]
    return "".join(traceback.format_list(own or frames[-3:])).rstrip()


def _declaration_faults(env: Env) -> Iterator[str]:
    if not isinstance(env.max_steps, numbers.Integral) or not 0 < int(env.max_steps) < 2**31:
        yield (
            f"max_steps must be a whole number from 1 to 2³¹ - 1, not {env.max_steps!r}: every "
            f"episode has to end."
        )
    spaces = {"action_space": env.action_space, "observation_space": env.observation_space}
    if unknown := [fault for name in spaces for fault in _type_faults(name, spaces[name])]:
        yield from unknown
        return
    actions, observations = map(kind_of, spaces.values())
    faults = [
        *actions.faults("action_space", as_action=True),
        *observations.faults("observation_space", as_action=False),
    ]
    yield from faults or mask_faults(observations, actions)


def _type_faults(name: str, space: Any) -> Iterator[str]:
    if isinstance(space, Mapping | tuple):
        parts = space if isinstance(space, Mapping) else dict(enumerate(space))
        if not parts or (parts is space and not all(isinstance(key, str) for key in parts)):
            yield f"{name} needs at least one part, and text for their names."
        for key, part in parts.items():
            yield from _type_faults(f"{name}[{key!r}]", part)
    elif not isinstance(space, ArraySpace):
        kind = f"{type(space).__module__}.{type(space).__name__}"
        yield (
            f"{name} must be evosweep's Box, Discrete, MultiDiscrete or MultiBinary, or a "
            f"dictionary or tuple of them, not a {kind}."
        )


def _static_arrays(function: str, state: Any) -> Iterator[str]:
    def holds_array(data: Any) -> bool:
        return any(isinstance(x, jax.Array | np.ndarray) for x in jax.tree.leaves(data))

    waiting: list[Any] = [jax.tree.structure(state)]
    while waiting:
        node = waiting.pop()
        waiting += node.children()
        kind, static = node.node_data() or (None, None)
        if kind and holds_array(static):
            yield (
                f"{function} gives a {kind.__name__} with an array in its static data, such as a "
                f"field with pytree_node=False. JAX compares static data with ==, which fails for "
                f"arrays. Make it an ordinary field, or a tuple of Python numbers."
            )


def _state_faults(before: Any, after: Any) -> Iterator[str]:
    old, new = named_leaves("state", before), named_leaves("state", after)
    structure: Any = jax.tree.structure(before)
    if structure != jax.tree.structure(after):
        changed = ", ".join(sorted(old.keys() ^ new.keys()))
        yield (
            "step changes the structure of the state, which must stay as reset made it: "
            + (
                f"only one of the two has {changed}."
                if changed
                else "a type or static field differs."
            )
        )
        return
    for name in old:
        if old[name].shape != new[name].shape:
            yield (
                f"{name} has shape {old[name].shape} after reset and {new[name].shape} after step. "
                f"Shapes must never change."
            )


def _observation_faults(function: str, space: Any, obs: Any, name: str = "obs") -> Iterator[str]:
    if isinstance(space, Mapping):
        for key, part in space.items():
            if isinstance(obs, Mapping) and key in obs:
                yield from _observation_faults(function, part, obs[key], f"{name}[{key!r}]")
            else:
                yield f"{function} gives no {name}[{key!r}], which observation_space declares."
        return
    if isinstance(space, tuple):
        if not isinstance(obs, list | tuple) or len(obs) != len(space):
            yield f"{function} must give {name} as a tuple of {len(space)} parts, as is declared."
            return
        for i, part in enumerate(space):
            yield from _observation_faults(function, part, obs[i], f"{name}[{i}]")
        return
    if isinstance(obs, list | tuple) and len({np.shape(x) for x in jax.tree.leaves(obs)}) == 1:
        obs = jax.eval_shape(jnp.asarray, obs)
    if not isinstance(obs, jax.ShapeDtypeStruct):
        yield f"{function} gives {name} as a {type(obs).__name__}, but its space is {space}."
        return
    if not _fits(obs.shape, space):
        yield f"{function} gives {name} with shape {obs.shape}, but its space is {space}."


def _fits(shape: tuple[int, ...], space: ArraySpace) -> bool:
    """Another shape of the same size will do, but a grid with its axes swapped would be misread."""
    if isinstance(space, Discrete):
        return shape == ()
    given, declared = ([n for n in sizes if n != 1] for sizes in (shape, space.shape))
    if len(space.shape) == 3 and len(given) == len(declared):
        return given == declared
    return math.prod(shape) == math.prod(space.shape)


def _scalar_faults(step: Step) -> Iterator[str]:
    for name in ("reward", "terminated", "truncated"):
        value = getattr(step, name)
        allowed = "one value, or an array of one axis" if name == "reward" else "one value"
        if not isinstance(value, jax.ShapeDtypeStruct):
            yield f"step gives {name} as a {type(value).__name__}. It must be {allowed}."
        elif value.size != 1:
            yield f"step gives {name} with shape {value.shape}. It must be {allowed}."


def _info_faults(info: Any) -> Iterator[str]:
    if not isinstance(info, Mapping):
        yield f"step gives info as a {type(info).__name__}. It must be a dictionary of numbers."
        return
    for name, value in flatten(info, "/").items():
        if not is_scalar(value):
            found = f"shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
            yield f"step gives info[{name!r}] as {found}. Each metric must be one real number."


def may_have_faults(env: Env) -> bool:
    observations, actions = kind_of(env.observation_space), kind_of(env.action_space)
    return bool(observations.choices) or kinds.mask_columns(observations, actions) is not None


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
    columns = kinds.mask_columns(kind_of(env.observation_space), actions)
    if columns is None:
        return
    mask = rows[np.isfinite(rows).all(1), columns]
    if not np.isin(mask, (0, 1)).all():
        yield f"obs.{MASK} must hold 1 for a legal option and 0 for any other."
    elif not all(x.any(1).all() for x in np.split(mask, np.cumsum(actions.choices)[:-1], axis=1)):
        yield (
            f"obs.{MASK} left no option legal in an episode that went on. End the episode "
            f"there, or add an action that passes."
        )


def scalars(info: Any, without: Collection[str] = ()) -> dict[str, Any]:
    """Its single numbers. Those of a nested dictionary are named `outer/inner`.

    Args:
        without: The entries that are the library's own bookkeeping.
    """
    if not isinstance(info, Mapping):
        return {}
    kept = {name: value for name, value in info.items() if name not in without}
    return {name: value for name, value in flatten(kept, "/").items() if is_scalar(value)}


def is_scalar(value: Any) -> bool:
    """Whether it is one real number or truth value, or the abstract form of one."""
    if not isinstance(value, jax.Array | jax.ShapeDtypeStruct | np.ndarray | np.generic):
        return isinstance(value, numbers.Real)
    kinds = jnp.floating, jnp.integer, jnp.bool_
    return value.size == 1 and any(jnp.issubdtype(value.dtype, kind) for kind in kinds)
