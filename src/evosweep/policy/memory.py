"""What a policy keeps from one call to the next, so that it plays in the bare environment.

That is a GRU's memory, the earlier frames of a stack, and an action that is still to be repeated.
The caller holds them as one float32 vector, in which zeros start an episode.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evosweep.core.trees import ravel, select, unravel
from evosweep.rl.actor import Actor, ActorParameters


class _State(NamedTuple):
    """A part that the actor does not need is `None`."""

    memory: Any
    frames: Any  # their features, the oldest first
    action: Any
    taken: Any  # how often that action has been given, so 0 only at an episode's start


def state_size(actor: Actor) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(_like(actor)))


def respond(
    actor: Actor,
    parameters: ActorParameters,
    obs: Any,
    state: jax.Array | None,
    choose: Callable[[Any], Any],
    hp: Mapping[str, Any] = {},
) -> tuple[Any, jax.Array | None]:
    """The action for one of the environment's own observations, in its units, and the new state.

    Args:
        choose: Takes an action from a distribution.
    """
    before = _unpacked(actor, state)
    distribution, after = _observe(actor, parameters, obs, before, hp)
    action = choose(distribution)
    if actor.action_repeat > 1:
        is_held = (before.taken > 0) & (before.taken < actor.action_repeat)
        held = before._replace(taken=before.taken + 1)
        after = select(is_held, held, after._replace(action=action))
        action = after.action
    return actor.actions.to_env(action), None if state is None else ravel(after)


def distribution_at(
    actor: Actor, parameters: ActorParameters, obs: Any, state: Any, hp: Mapping[str, Any]
) -> Any:
    """That from which the policy would choose, if no action were to be repeated."""
    return _observe(actor, parameters, obs, _unpacked(actor, state), hp)[0]


def _observe(
    actor: Actor, parameters: ActorParameters, obs: Any, before: _State, hp: Mapping[str, Any]
) -> tuple[Any, _State]:
    features, frames = actor.features(obs), None
    if actor.frame_stack > 1:
        newest = features.reshape(1, -1)
        stacked = jnp.concatenate([jnp.where(before.taken > 0, before.frames, newest), newest])
        features, frames = actor.stack.join(stacked), stacked[1:]
    distribution, memory = actor.observe(parameters, features, before.memory, hp)
    return distribution, _State(memory, frames, None, jax.tree.map(jnp.ones_like, before.taken))


def _unpacked(actor: Actor, state: jax.Array | None) -> _State:
    unpacked: _State = _like(actor) if state is None else unravel(_like(actor), state)
    return unpacked


def _like(actor: Actor) -> _State:
    def floats(*shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, jnp.float32)

    def action() -> Any:
        return actor.actions.random_action(jax.random.key(0))

    stacks, repeats = actor.frame_stack > 1, actor.action_repeat > 1
    return _State(
        floats(actor.memory_size) if actor.memory_size else None,
        floats(actor.frame_stack - 1, actor.stack.frame.feature_size) if stacks else None,
        jax.eval_shape(action) if repeats else None,
        floats() if stacks or repeats else None,
    )
