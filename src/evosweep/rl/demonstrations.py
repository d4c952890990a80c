"""Recorded steps in a network's units: to clone their behaviour, and to fill a replay buffer."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from evosweep.core.errors import InputError
from evosweep.core.trees import take
from evosweep.rl import distributions, normalizer, optimizer
from evosweep.rl.actor import Actor, ActorParameters
from evosweep.rl.kinds import Kind
from evosweep.rl.networks import Weights
from evosweep.rl.rollout import Transition

Arrays = Mapping[str, np.ndarray]

BATCH_SIZE = 256  # steps
LEARNING_RATE = 3e-3  # at first. It falls to 0 along a cosine
LONGEST_SEQUENCE = 128  # steps, over which a memory is trained
_CHUNK = 512  # steps whose features are in memory at once


class Steps(NamedTuple):
    """Each leaf has a row for each step. Observations keep their dtype, which may be bytes."""

    frames: Any  # in the environment's units
    actions: Any  # in a network's
    time: Any  # how many steps of its episode came before it


def steps_in(arrays: Arrays, actor: Actor) -> Steps:
    frames = _values(arrays, "observations", actor.stack.frame)
    actions = _values(arrays, "actions", actor.actions)
    if actor.frame_stack > 1 or actor.memory_size:
        _require(arrays, "terminations", "A policy with memory or stacked frames needs episodes.")
    if not jax.vmap(partial(_is_possible, actor.actions))(actions).all():
        raise InputError(f"actions: some lie outside the environment's {actor.action_space}.")
    in_units = jax.vmap(lambda action: actor.actions.from_env(action)[0])(actions)
    clipped = jax.tree.map(lambda x: x.clip(-1, 1) if x.dtype.kind == "f" else x, in_units)
    return Steps(frames, clipped if actor.actions.bounded else in_units, times_in(arrays))


def cloned(
    key: jax.Array,
    actor: Actor,
    start: ActorParameters,
    steps: Steps,
    updates: int,
    jit: Callable[..., Any] = jax.jit,
) -> ActorParameters:
    """Behaviour cloning. How widely a continuous policy explores stays as it was."""
    length = min(int(steps.time.max()) + 1, LONGEST_SEQUENCE) if actor.memory_size else 1
    firsts, count = np.flatnonzero(steps.time % length == 0), len(steps.time)
    schedule = optax.cosine_decay_schedule(LEARNING_RATE, updates)

    def train(steps: Steps, firsts: jax.Array) -> ActorParameters:
        def track(moments: Any, rows: Any) -> tuple[Any, None]:
            return normalizer.track(moments, _observations(actor, steps, rows), rows < count), None

        moments, _ = jax.lax.scan(track, start.normalizer, _in_chunks(count))

        def loss(weights: Weights, first: jax.Array) -> jax.Array:
            rows = (first + jnp.arange(length)) % count
            obs = actor.normalize(moments, _observations(actor, steps, rows))
            done = steps.time[(rows + 1) % count] == 0
            outputs, _ = actor.network.unroll(weights, obs, actor.network.initial_memory(), done)
            return -_likelihood(actor, outputs).log_prob(take(steps.actions, rows)).mean()

        def update(index: jax.Array, carry: tuple[Weights, Any]) -> tuple[Weights, Any]:
            shape = (math.ceil(BATCH_SIZE / math.sqrt(length)),)
            batch = jax.random.choice(jax.random.fold_in(key, index), firsts, shape)
            gradients = jax.grad(lambda w: jax.vmap(partial(loss, w))(batch).mean())(carry[0])
            return optimizer.descend(*carry, gradients, jnp.asarray(schedule(index)))

        carry = start.weights, optimizer.init(start.weights)
        return ActorParameters(jax.lax.fori_loop(0, updates, update, carry)[0], moments)

    parameters: ActorParameters = jit(train)(steps, firsts)
    return parameters


def transitions(arrays: Arrays, actor: Actor, metrics: list[str]) -> Iterator[Transition]:
    """In chunks of shape `[1, steps]`, of which the last is padded with a reward of NaN.

    Args:
        metrics: The terms of the training reward.
    """
    advice = "A replay buffer needs it. To only clone, set demonstrations.fill_buffer=false."
    steps, count = steps_in(arrays, actor), count_of(arrays)
    rewards, ends = (_require(arrays, name, advice) for name in ("rewards", "terminations"))
    terms = [_require(arrays, f"infos.{name.replace('/', '.')}", advice) for name in metrics]
    following = _values(arrays, "next_observations", actor.stack.frame, advice)
    done = np.append(steps.time[1:] == 0, True)

    @jax.jit
    def stacks(frames: Any, latest: Any) -> tuple[jax.Array, jax.Array]:
        seen = _features(actor, frames)
        newest = _features(actor, jax.tree.map(lambda x: x[:, None], latest))
        return actor.stack.join(seen), actor.stack.join(jnp.concatenate([seen[:, 1:], newest], 1))

    def chunk(padded: np.ndarray) -> Transition:
        rows = padded % count
        frames = take(steps.frames, np.asarray(_frame_rows(actor, steps.time, rows)))
        obs, next_obs = stacks(frames, take(following, rows))
        reward = np.where(padded < count, rewards[rows], np.nan).astype(np.float32)
        weighed = np.column_stack([x[rows] for x in terms]).astype(np.float32) if terms else None
        action, terminated = take(steps.actions, rows), ends[rows] != 0
        fields = obs, action, reward, next_obs, terminated, done[rows], weighed, steps.time[rows]
        return Transition(*jax.tree.map(lambda x: np.asarray(x)[None], fields))

    return map(chunk, _in_chunks(count))


def _likelihood(actor: Actor, outputs: jax.Array) -> Any:
    """Cross-entropy for choices, also among action values, and the squared error for the rest."""

    def continuous(outputs: jax.Array) -> distributions.Gaussian:
        mean = outputs[..., : actor.actions.dimensions]
        mean = mean if actor.head == "gaussian" else jnp.tanh(mean)
        return distributions.Gaussian(mean, jnp.zeros_like(mean))

    return actor.actions.distribution(outputs, None, distributions.Categorical, continuous)


def _observations(actor: Actor, steps: Steps, rows: jax.Array) -> jax.Array:
    frames = take(steps.frames, _frame_rows(actor, steps.time, rows))
    return actor.stack.join(_features(actor, frames))


def _frame_rows(actor: Actor, time: Any, rows: Any) -> jax.Array:
    """Those of each row's stack, in which an episode's first frame stands for all earlier ones."""
    ages = jnp.arange(actor.frame_stack)[::-1]
    return jnp.asarray(rows[:, None] - jnp.minimum(ages, time[rows][:, None]))


def _features(actor: Actor, frames: Any) -> jax.Array:
    return jax.vmap(jax.vmap(lambda frame: actor.stack.frame.features(frame).ravel()))(frames)


def _in_chunks(count: int) -> np.ndarray:
    return np.arange(math.ceil(count / _CHUNK) * _CHUNK).reshape(-1, _CHUNK)


# Checking the arrays


def count_of(arrays: Arrays) -> int:
    actions = [x for name, x in arrays.items() if name.partition(".")[0] == "actions"]
    if not actions or not actions[0].ndim or not actions[0].size:
        raise InputError(f"there are no actions. The arrays are: {', '.join(arrays) or 'none'}.")
    return len(actions[0])


def _values(arrays: Arrays, name: str, kind: Kind, advice: str = "") -> Any:
    parts = kind.arrays(name).items()
    return kind.unflatten(_require(arrays, path, advice, part.shape) for path, part in parts)


def _require(arrays: Arrays, name: str, advice: str, shape: tuple[int, ...] = ()) -> np.ndarray:
    if name not in arrays:
        raise InputError(f"there is no array '{name}', only {', '.join(arrays)}. {advice}".strip())
    array, expected = arrays[name], (count_of(arrays), *shape)
    if [n for n in array.shape if n != 1] != [n for n in expected if n != 1]:
        raise InputError(f"{name}: expected shape {expected}, a row a step, not {array.shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"{name}: row {np.argwhere(~np.isfinite(array))[0, 0]} is not finite.")
    return array.reshape(expected)


def _is_possible(kind: Kind, action: Any) -> jax.Array:
    """A continuous action beyond its bounds is taken as the environment would take it: clipped."""
    indices, _, _ = kind.disassemble(action)
    if indices is None:
        return jnp.array(True)
    given, kinds = kind.flatten("actions", action), kind.arrays("actions")
    is_whole = [(x % 1 == 0).all() for path, x in given.items() if kinds[path].choices]
    return ((indices >= 0) & (indices < np.array(kind.choices))).all() & jnp.array(is_whole).all()


def times_in(arrays: Arrays) -> np.ndarray:
    """An episode ends at either flag, or where the next observation is not the following row's."""
    count = count_of(arrays)
    ends = np.zeros(count, bool)
    for name in arrays.keys() & {"terminations", "truncations"}:
        ends |= _require(arrays, name, "") != 0
    for name in (x for x in arrays if x.startswith("observations") and f"next_{x}" in arrays):
        following = _require(arrays, f"next_{name}", "", arrays[name].shape[1:])
        ends[:-1] |= (following[:-1] != arrays[name][1:]).any(tuple(range(1, following.ndim)))
    rows = np.arange(count, dtype=np.int32)
    return rows - np.maximum.accumulate(np.where(np.append(True, ends[:-1]), rows, 0))
