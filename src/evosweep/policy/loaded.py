"""A trained policy, in the environment's own units."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from evosweep.core.env import Box, Discrete, Env, ObservationSpace
from evosweep.core.errors import InputError, suggest
from evosweep.core.trees import by_path, from_paths
from evosweep.record.policy import read_policy
from evosweep.rl import units
from evosweep.rl.actor import Actor, ActorParameters

_ONLY_WEIGHTS = "is a custom learner's: evosweep has its weights, but only that code can act."


class Policy:
    """Takes one observation, or a batch of any shape. `load_policy` makes one."""

    def __init__(self, actor: Actor | None, parameters: Any, hp: Mapping[str, float]) -> None:
        self._known_actor, self._parameters, self._hp = actor, parameters, dict(hp)
        self._act = jax.jit(jax.vmap(self._act_once, in_axes=(None, 0, 0, 0)))
        self._log_prob = jax.jit(jax.vmap(self._log_prob_once, in_axes=(None, 0, 0, 0)))

    def act(
        self, obs: Any, state: ArrayLike | None = None, key: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array | None]:
        """The greedy action, or with a key an exploring one, and the state for the next call.

        The state is a recurrent policy's memory, and `None` for other policies. Pass `None` at the
        start of an episode.
        """
        batch, obs, memory = self._as_rows(obs, state)
        keys = None if key is None else jax.random.split(key, math.prod(batch))
        rows = self._act(self._parameters, obs, memory, keys)
        action, state = jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), rows)
        return action, state

    def log_prob(self, obs: Any, action: ArrayLike, state: ArrayLike | None = None) -> jax.Array:
        """The log-probability, or log-density in the environment's units, of exploring `action`."""
        if self._actor.head == "deterministic":
            raise InputError(
                "This policy is deterministic, so its actions have no log-probability."
            )
        batch, obs, memory = self._as_rows(obs, state)
        shape = _shape(self._actor.action_space)
        if jnp.shape(action) != (*batch, *shape):
            raise InputError(f"action: expected shape {(*batch, *shape)}, got {jnp.shape(action)}.")
        action = jnp.asarray(action).reshape(-1, *shape)
        return self._log_prob(self._parameters, obs, memory, action).reshape(batch)

    def initial_state(self, *batch_shape: int) -> jax.Array | None:
        """The memory at the start of an episode, or `None` if the policy is not recurrent."""
        size = self._actor.memory_size
        return jnp.zeros((*batch_shape, size)) if size else None

    def get_weights(self) -> dict[str, np.ndarray]:
        """Copies of the network's and the normalizer's arrays, by name."""
        return {name: np.array(leaf) for name, leaf in by_path(self._parameters).items()}

    def set_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """Replaces the arrays named, which must keep their shapes."""
        self._parameters = as_tree(self._parameters, {**by_path(self._parameters), **weights})

    @property
    def _actor(self) -> Actor:
        if self._known_actor is None:
            raise InputError(f"This policy {_ONLY_WEIGHTS}")
        return self._known_actor

    def _as_rows(self, obs: Any, state: ArrayLike | None) -> tuple[tuple[int, ...], Any, Any]:
        batch, rows = _flatten_batch(self._actor.observation_space, obs)
        memory = self.initial_state(*batch)
        if memory is None:
            return batch, rows, None
        if state is not None and jnp.shape(state) != memory.shape:
            raise InputError(f"state: expected shape {memory.shape}, got {jnp.shape(state)}.")
        memory = memory if state is None else jnp.asarray(state, jnp.float32)
        return batch, rows, memory.reshape(-1, self._actor.memory_size)

    def _observe(self, parameters: ActorParameters, obs: Any, memory: Any) -> tuple[Any, Any]:
        features = units.features(self._actor.observation_space, obs)
        return self._actor.observe(parameters, features, memory, self._hp)

    def _act_once(
        self, parameters: ActorParameters, obs: Any, memory: Any, key: jax.Array | None
    ) -> tuple[jax.Array, Any]:
        distribution, memory = self._observe(parameters, obs, memory)
        action = distribution.mode() if key is None else distribution.sample(key)
        return units.to_env_action(self._actor.action_space, action), memory

    def _log_prob_once(
        self, parameters: ActorParameters, obs: Any, memory: Any, action: jax.Array
    ) -> jax.Array:
        distribution, _ = self._observe(parameters, obs, memory)
        space = self._actor.action_space
        if isinstance(space, Discrete):
            allowed = (action >= 0) & (action < space.n)
            return jnp.where(allowed, distribution.log_prob(action), -jnp.inf)
        middle, half_width = units.action_scale(space)
        scaled = ((action - middle) / half_width).ravel()
        log_prob = distribution.log_prob(scaled) - np.log(half_width).sum()
        # A Gaussian's tails reach past the bounds, and are clipped. A squashed one has none there.
        beyond = ((action < space.low) | (action > space.high)).any()
        return jnp.where(beyond & (self._actor.head == "tanh_gaussian"), -jnp.inf, log_prob)


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """The champion of a finished run, from the run's folder or from its `policy/` alone."""
    folder = Path(path).expanduser()
    description, weights = read_policy(folder)
    if "actor" not in description:
        return Policy(None, weights, {})
    actor = actor_of(folder, description)
    return Policy(actor, _parameters(actor, weights), description["hyperparameters"])


def load_actor(path: Path) -> tuple[Actor, ActorParameters]:
    description, weights = read_policy(path)
    if "actor" not in description:
        raise InputError(f"The policy of {path} {_ONLY_WEIGHTS}")
    actor = actor_of(path, description)
    return actor, _parameters(actor, weights)


def actor_of(path: Path, description: Mapping[str, Any]) -> Actor:
    try:
        return Actor.from_description(description["actor"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = " ".join(str(error).splitlines()[:2])
        raise InputError(f"{path} does not describe its policy rightly: {cause}") from None


def check_suits(actor: Actor, env: Env | Actor) -> None:
    """Refuses an environment with other observations or actions. Their bounds may differ."""
    theirs = actor.observation_space, actor.action_space
    ours = env.observation_space, env.action_space
    if [*map(_form, theirs)] != [*map(_form, ours)]:
        raise InputError(
            "The policy observes {} and acts in {}, but the environment has {} and {}.".format(
                *theirs, *ours
            )
        )


def as_tree(like: Any, weights: Mapping[str, ArrayLike]) -> Any:
    """Arrays by name as a tree like the one given, if they are the very ones that it needs."""
    expected = by_path(like)
    for name in sorted(weights.keys() - expected.keys()):
        raise InputError(f"The policy has no array '{name}'. {suggest(name, expected)}")
    for name, leaf in expected.items():
        found = np.shape(weights[name]) if name in weights else "none"
        if found != (shape := np.shape(leaf)):
            raise InputError(f"The policy's array '{name}' needs shape {shape}, not {found}.")
    arrays = {name: jnp.array(x, jnp.result_type(expected[name])) for name, x in weights.items()}
    return from_paths(like, arrays)


def _parameters(actor: Actor, weights: Mapping[str, ArrayLike]) -> ActorParameters:
    parameters: ActorParameters = as_tree(
        jax.eval_shape(lambda: actor.init(jax.random.key(0))), weights
    )
    return parameters


def _form(space: ObservationSpace) -> dict[str, Any]:
    return {k: v.shape if isinstance(v, Box) else v for k, v in units.parts(space).items()}


def _shape(space: Box | Discrete) -> tuple[int, ...]:
    return space.shape if isinstance(space, Box) else ()


def _flatten_batch(space: ObservationSpace, obs: Any) -> tuple[tuple[int, ...], Any]:
    """The batch shape of an observation, and the observation with one leading axis instead."""
    if isinstance(space, Mapping):
        if not isinstance(obs, Mapping) or space.keys() - obs.keys():
            raise InputError(f"obs: expected a dictionary with the keys {sorted(space)}.")
        parts = {name: _flatten_batch(part, obs[name]) for name, part in space.items()}
        batches = {batch for batch, _ in parts.values()}
        if len(batches) > 1:
            raise InputError(f"obs: the parts have different batch shapes: {sorted(batches)}.")
        return batches.pop(), {name: rows for name, (_, rows) in parts.items()}

    if isinstance(obs, Mapping):
        raise InputError(f"obs: expected an array for {space}, got a dictionary.")
    obs, shape = jnp.asarray(obs), _shape(space)
    batch = obs.shape[: max(obs.ndim - len(shape), 0)]
    if obs.shape != (*batch, *shape):
        raise InputError(f"obs: expected a shape that ends in {shape}, got {obs.shape}.")
    return batch, obs.reshape(-1, *shape)
