"""The learner protocol: pure functions for one member. The engine adds batching and sharding."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax

from evosweep.core.metrics import Metrics

State = Any
Parameters = Any
Pool = Any
HyperValues = Mapping[str, jax.Array]
"""One member's hyperparameters. They are traced arguments, and never kept in its state."""


class Episodes(NamedTuple):
    returns: jax.Array
    lengths: jax.Array | None = None  # none where the task has no environment steps


def take_all(parent: State, own: State) -> State:
    return parent


@dataclass(frozen=True)
class Learner:
    """One way to train.

    Attributes:
        hyperparameters: The searchable names and their defaults.
        init: `(key, hp) -> state`.
        step: `(key, state, hp) -> state, metrics`, where metrics is a dictionary of numbers.
        policy: `state -> parameters`: all that is needed to act, and what a run saves.
        score: `(key, parameters, episodes) -> returns[episodes]`. Higher is better.
        inherit: `(parent, own) -> state` of a clone. By default all of the parent's.
        adopt: `(state, parameters) -> state`, to start from another run's policy.
        description: What to save beside the parameters so that they can act again.
    """

    hyperparameters: Mapping[str, float]
    init: Callable[[jax.Array, HyperValues], State]
    step: Callable[[jax.Array, State, HyperValues], tuple[State, Metrics]]
    policy: Callable[[State], Parameters]
    score: Callable[[jax.Array, Parameters, int], jax.Array | Episodes]
    inherit: Callable[[State, State], State] = take_all
    adopt: Callable[[State, Parameters], State] | None = None
    description: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class PooledLearner:
    """The form in which the engine runs every learner. Its members may share a pool.

    The pool, in practice a replay buffer, belongs to the population and is never inherited. Every
    member must return the same one, by adding only what `from_all_members` gave it.

    Attributes:
        init_pool: `key -> pool, environment steps taken`.
        init: `(key, hp, pool) -> state`.
        step: `(key, state, hp, pool, clock) -> state, pool, metrics`. The clock counts the run's
            steps from 0. It is the same for all members, so a branch on it is a real branch.
        policies: `state -> parameters of each contender`. The member plays with the fittest.
    """

    init_pool: Callable[[jax.Array], tuple[Pool, int]]
    init: Callable[[jax.Array, HyperValues, Pool], State]
    step: Callable[[jax.Array, State, HyperValues, Pool, jax.Array], tuple[State, Pool, Metrics]]
    policies: Callable[[State], tuple[Parameters, ...]]
    score: Callable[[jax.Array, Parameters, int], Episodes]
    inherit: Callable[[State, State], State] = take_all
    adopt: Callable[[State, Parameters], State] | None = None
    description: Mapping[str, Any] = field(default_factory=dict)


def pooled(learner: Learner | PooledLearner) -> PooledLearner:
    """Gives a plain learner an empty pool."""
    if isinstance(learner, PooledLearner):
        return learner

    def step(
        key: jax.Array, state: State, hp: HyperValues, pool: Pool, clock: jax.Array
    ) -> tuple[State, Pool, Metrics]:
        state, metrics = learner.step(key, state, hp)
        return state, pool, metrics

    def score(key: jax.Array, parameters: Parameters, episodes: int) -> Episodes:
        scored = learner.score(key, parameters, episodes)
        return scored if isinstance(scored, Episodes) else Episodes(scored.reshape(-1))

    return PooledLearner(
        init_pool=lambda key: (None, 0),
        init=lambda key, hp, pool: learner.init(key, hp),
        step=step,
        policies=lambda state: (learner.policy(state),),
        score=score,
        inherit=learner.inherit,
        adopt=learner.adopt,
        description=learner.description,
    )
