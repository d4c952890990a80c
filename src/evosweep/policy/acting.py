"""A trained policy, in the environment's own units."""

import math
import secrets
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from evosweep.core.env import MASK
from evosweep.core.errors import InputError, suggest
from evosweep.core.trees import by_path, from_paths
from evosweep.policy.memory import distribution_at, respond, state_size
from evosweep.rl.actor import Actor, ActorParameters
from evosweep.rl.kinds import Kind
from evosweep.simulators.rows import flat_mask, sizes, with_mask

ONLY_WEIGHTS = "is a custom learner's: evosweep has its weights, but only that code can act."


class Policy:
    """A trained policy, as `load_policy` gives it. It works in the environment's own units.

    Examples:
        >>> policy = evosweep.load_policy("runs/first")
        >>> action, state = policy.act([0.0, 0.1, 0.0, -0.1])
    """

    def __init__(
        self, actor: Actor | None, parameters: Any, hp: Mapping[str, float], simulated: bool = False
    ) -> None:
        self._gives_numpy = simulated
        self._known_actor, self._parameters, self._hp = actor, parameters, dict(hp)
        self._act = jax.jit(jax.vmap(self._act_once, in_axes=(None, 0, 0, 0)))
        self._log_prob = jax.jit(jax.vmap(self._log_prob_once, in_axes=(None, 0, 0, 0)))

    def act(
        self,
        obs: Any,
        state: ArrayLike | None = None,
        key: jax.Array | None = None,
        *,
        action_mask: Any = None,
    ) -> tuple[Any, jax.Array | None]:
        """Chooses an action.

        Args:
            obs: One observation, or a batch of any shape.
            state: From the call before, for a policy that is recurrent, stacks frames or repeats
                actions. `None` starts an episode.
            key: Draws an exploring action in place of the greedy one. PPO, SAC and discrete `es`
                sample from their distribution, and DQN is ε-greedy. The others add noise: the
                champion's `exploration_noise`, or else 0.1 of half the action's range. The policy
                of a game in which good play is random always samples, by default with a new key.
            action_mask: The legal options, for a Gymnasium environment that gives them apart
                from the observation.

        Returns:
            The action, and the state for the next call. A policy that was trained on a
            simulator gives its action in NumPy, as that expects.

        Examples:
            >>> action, state = policy.act(obs)
            >>> obs, reward, terminated, truncated, info = env.step(action)
        """
        if action_mask is not None:
            is_nested = isinstance(action_mask, Mapping | tuple)
            obs = with_mask(obs, flat_mask(action_mask) if is_nested else action_mask)
        has_mask = isinstance(obs, Mapping) and MASK in obs
        if self._gives_numpy and self._actor.masked and not has_mask:
            raise InputError(f"This policy needs the legal options: act(obs, {MASK}=…).")
        batch, obs, memory = self._inputs(obs, state)
        if key is None and self._actor.mixed:
            key = jax.random.key(secrets.randbits(31))
        keys = None if key is None else jax.random.split(key, math.prod(batch))
        rows = self._act(self._parameters, obs, memory, keys)
        action, state = jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), rows)
        return jax.tree.map(_as_numpy, action) if self._gives_numpy else action, state

    def log_prob(self, obs: Any, action: Any, state: ArrayLike | None = None) -> jax.Array:
        """How likely the policy is to choose an action when it explores.

        Args:
            obs: One observation, or a batch of any shape.
            action: One for each observation.
            state: As for `act`, but an action that is still to be repeated is ignored.

        Returns:
            The log-probability, or for continuous actions the log-density, of each.

        Examples:
            >>> np.exp(policy.log_prob(obs, action))
        """
        if self._actor.head == "deterministic":
            raise InputError(
                "This policy is deterministic, so its actions have no log-probability."
            )
        if self._actor.actions.rounded:
            raise InputError("This policy rounds its actions, so they have no log-density.")
        batch, obs, memory = self._inputs(obs, state)
        given = self._actor.actions.flatten("action", action)
        for name, part in self._actor.actions.arrays("action").items():
            found, shape = np.shape(given[name]), (*batch, *part.shape)
            if found != shape:
                raise InputError(f"{name}: expected shape {shape}, got {found}.")
        _, action = _as_rows(self._actor.actions, "action", action)
        return self._log_prob(self._parameters, obs, memory, action).reshape(batch)

    def initial_state(self, *batch_shape: int) -> jax.Array | None:
        """The `state` of `act` at the start of an episode.

        Args:
            *batch_shape: That of the observations which it will go with.

        Returns:
            The state, or `None` if the policy keeps none.

        Examples:
            >>> state = jnp.where(done[:, None], policy.initial_state(), state)
        """
        return jnp.zeros((*batch_shape, self._state_size)) if self._state_size else None

    def get_weights(self) -> dict[str, np.ndarray]:
        """The network's and the normalizer's arrays.

        Returns:
            Copies of them in NumPy, by name.

        Examples:
            >>> policy.get_weights()["weights/output/bias"]
        """
        return {name: np.array(leaf) for name, leaf in by_path(self._parameters).items()}

    def set_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """Replaces some of the arrays that `get_weights` gives.

        Args:
            weights: The new arrays by name. They must keep their shapes.

        Examples:
            >>> policy.set_weights({"weights/output/bias": np.zeros(2)})
        """
        self._parameters = as_tree(self._parameters, {**by_path(self._parameters), **weights})

    @property
    def _actor(self) -> Actor:
        if self._known_actor is None:
            raise InputError(f"This policy {ONLY_WEIGHTS}")
        return self._known_actor

    @cached_property
    def _state_size(self) -> int:
        return state_size(self._actor)

    def _inputs(self, obs: Any, state: ArrayLike | None) -> tuple[tuple[int, ...], Any, Any]:
        batch, rows = _as_rows(self._actor.visible, "obs", obs)
        _check_discrete(self._actor.visible, rows)
        memory = self.initial_state(*batch)
        if memory is None:
            return batch, rows, None
        if state is not None and jnp.shape(state) != memory.shape:
            raise InputError(f"state: expected shape {memory.shape}, got {jnp.shape(state)}.")
        memory = memory if state is None else jnp.asarray(state, jnp.float32)
        return batch, rows, memory.reshape(-1, self._state_size)

    def _act_once(
        self, parameters: ActorParameters, obs: Any, memory: Any, key: jax.Array | None
    ) -> tuple[jax.Array, Any]:
        def choose(distribution: Any) -> Any:
            return distribution.mode() if key is None else distribution.sample(key)

        return respond(self._actor, parameters, obs, memory, choose, self._hp)

    def _log_prob_once(
        self, parameters: ActorParameters, obs: Any, memory: Any, action: Any
    ) -> jax.Array:
        distribution = distribution_at(self._actor, parameters, obs, memory, self._hp)
        actions = self._actor.actions
        own, correction = actions.from_env(action)
        log_prob = distribution.log_prob(own) + correction
        # A Gaussian's tails reach past the bounds, and are clipped. A squashed one has none there.
        if self._actor.head == "tanh_gaussian":
            return jnp.where(actions.contains(action), log_prob, -jnp.inf)
        return jnp.asarray(log_prob)


def as_tree(like: Any, weights: Mapping[str, ArrayLike]) -> Any:
    """Arrays by name as a tree like the one given, if they are the very ones that it needs."""
    expected = by_path(like)
    for name in sorted(weights.keys() - expected.keys()):
        raise InputError(f"The policy has no array '{name}'. {suggest(name, expected)}")
    for name, leaf in expected.items():
        found = np.shape(weights[name]) if name in weights else "none"
        shape = np.shape(leaf)
        if found != shape:
            raise InputError(f"The policy's array '{name}' needs shape {shape}, not {found}.")
    arrays = {name: jnp.array(x, jnp.result_type(expected[name])) for name, x in weights.items()}
    return from_paths(like, arrays)


def _as_rows(kind: Kind, name: str, value: Any) -> tuple[tuple[int, ...], Any]:
    """The batch shape of a value, and the value with one leading axis instead."""
    given, batches, rows = kind.flatten(name, value), set(), []
    for path, part in kind.arrays(name).items():
        array, shape = jnp.asarray(given[path]), part.shape
        if array.shape[-len(shape) :] != shape and shape and sizes(array.shape) == sizes(shape):
            array = array.reshape(shape)  # as in training
        batch = array.shape[: max(array.ndim - len(shape), 0)]
        if array.shape != (*batch, *shape):
            raise InputError(f"{path}: expected a shape that ends in {shape}, got {array.shape}.")
        batches.add(batch)
        rows.append(array.reshape(math.prod(batch), *shape))
    if len(batches) > 1:
        raise InputError(f"{name}: the parts have different batch shapes: {sorted(batches)}.")
    return batches.pop(), kind.unflatten(iter(rows))


def _check_discrete(kind: Kind, rows: Any) -> None:
    """Under `jit` there are no values to look at, and the action of such a row means nothing."""
    given = kind.flatten("obs", rows)
    for name, part in kind.arrays("obs").items():
        if part.choices and not isinstance(given[name], jax.core.Tracer):
            with jax.ensure_compile_time_eval():
                if not part.contains(given[name]):
                    raise InputError(f"{name} lies outside its space, {part.members}.")


def _as_numpy(array: jax.Array) -> Any:
    """A single option becomes a number, which can be a dictionary's key."""
    if isinstance(array, jax.core.Tracer):
        return array
    return np.array(array)[()] if array.dtype.kind == "i" else np.array(array)
