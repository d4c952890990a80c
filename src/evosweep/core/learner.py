"""The learner protocol: pure functions for one member. The engine adds batching and sharding."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.errors import RunError
from evosweep.core.trees import all_finite

State = Any
Parameters = Any
Pool = Any
HyperValues = Mapping[str, jax.Array]
"""One member's hyperparameters. They are traced arguments, and never kept in its state."""


class Episodes(NamedTuple):
    returns: jax.Array
    lengths: jax.Array | None = None  # none where the task has no environment steps
    metrics: Mapping[str, jax.Array] | None = None  # the task's own
    fitness: jax.Array | None = None  # none where it is the return
    unfinished: jax.Array | None = None  # whether each reached the cap of a task without a limit


def check_finished(episodes: Episodes) -> Episodes:
    """On the host. What such an episode earned until the cap is not its return."""
    if episodes.unfinished is None:
        return episodes
    if (np.asarray(episodes.unfinished) & np.isfinite(episodes.returns)).any():
        raise RunError(
            f"a scoring episode had not ended after {np.max(np.asarray(episodes.lengths)):,} "
            f"steps, so it has no return. The environment declares no time limit. Say with "
            f"env.max_steps how long an episode may last."
        )
    return episodes


def take_all(parent: State, own: State) -> State:
    return parent


@dataclass(frozen=True)
class Learner:
    """One way to train, as pure functions of one member.

    Attributes:
        hyperparameters: The searchable names and their defaults.
        init: `(key, hp) -> state`.
        step: `(key, state, hp) -> state, metrics`, where metrics is a dictionary of numbers.
        policy: `state -> parameters`: all that is needed to act, and what a run saves.
        score: `(key, parameters, episodes) -> returns[episodes]`. Higher is better.
        inherit: `(parent, own) -> state` of a clone. By default all of the parent's.
        adopt: `(state, parameters) -> state`, to start from another run's policy.
        description: What to save beside the parameters so that they can act again.
        second_policy: `state -> parameters` of another policy. Both are scored, and the member
            is as fit as the fitter.
        init_pool: `key -> pool, environment steps taken`, for members that share a pool such as
            a replay buffer. `init` then also takes the pool, and `step` becomes
            `(key, state, hp, pool, clock) -> state, pool, metrics`, where the clock counts the
            run's steps from 0. The pool is never inherited, and every member must return the same
            one, by adding only what `from_all_members` gave it.
        learn: `(key, state, hp, pool) -> state, metrics`, the part of such a step that only reads
            the pool. It follows `step`, with the same key. Members need not take it together,
            which makes a large population faster on a CPU.

    Examples:
        Gradient descent on (x - 3)², with its learning rate searched:

        >>> descent = evosweep.Learner(
        ...     hyperparameters={"lr": 0.1},
        ...     init=lambda key, hp: jax.random.normal(key),
        ...     step=lambda key, x, hp: (x - hp["lr"] * 2 * (x - 3), {"x": x}),
        ...     policy=lambda x: {"x": x},
        ...     score=lambda key, policy, n: jnp.full(n, -((policy["x"] - 3) ** 2)),
        ... )
        >>> run = evosweep.train(learner=descent, space={"lr": {"low": 0.001, "high": 0.5}})
    """

    hyperparameters: Mapping[str, float]
    init: Callable[..., State]
    step: Callable[..., tuple[Any, ...]]
    policy: Callable[[State], Parameters]
    score: Callable[[jax.Array, Parameters, int], jax.Array | Episodes]
    inherit: Callable[[State, State], State] = take_all
    adopt: Callable[[State, Parameters], State] | None = None
    description: Mapping[str, Any] = field(default_factory=dict)
    second_policy: Callable[[State], Parameters] | None = None
    init_pool: Callable[[jax.Array], tuple[Pool, int]] | None = None
    learn: Callable[[jax.Array, State, HyperValues, Pool], tuple[State, Any]] | None = None


def policies(learner: Learner, state: State) -> tuple[Parameters, ...]:
    """The policies that contend for a member's fitness."""
    return tuple(policy(state) for policy in (learner.policy, learner.second_policy) if policy)


def play(learner: Learner, key: jax.Array, parameters: Parameters, episodes: int) -> Episodes:
    """The learner's `score`, always as `Episodes`."""
    scored = learner.score(key, parameters, episodes)
    played = scored if isinstance(scored, Episodes) else Episodes(scored.reshape(-1))
    return void_unless_finite(parameters, played)


def void_unless_finite(weights: Any, played: Episodes) -> Episodes:
    """Weights of NaN still pick a discrete action, and must not earn a return by it."""
    finite, scores = all_finite(weights), (played.returns, played.metrics, played.fitness)
    returns, metrics, fitness = jax.tree.map(lambda x: jnp.where(finite, x, jnp.nan), scores)
    return played._replace(returns=returns, metrics=metrics, fitness=fitness)
