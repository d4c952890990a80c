"""The learner protocol: pure functions for one member. The engine adds batching and sharding.

A step's metrics know how to merge, over the steps of a scan and over a batch alike. On the device,
`merge` folds the leading axis away. On the host, `result` gives the column that is recorded.
"""

from collections.abc import Callable, Mapping, Sequence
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

ENV_STEPS = "env_steps"
"""The metric in which a learner step reports, as a `Sum`, the environment steps that it took."""

EPISODE_RETURN = "episode_return"
"""The metric in which it reports, as a `Mean`, the returns of the episodes that ended."""

CANDIDATES = "candidates"
"""The metric in which an evolutionary learner reports its `Candidates`."""

TASK = "task."
"""Begins the name under which a learner step passes on one of the task's own metrics."""

"""The field in which a learner's state keeps those metrics for an episode in progress."""

ORIGINS = ("sampled", "elite", "injected", "updated", "scout")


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
        hyperparameters: The searchable names and their defaults. A dictionary groups several, and
            `hp` is then nested alike.
        init: `(key, hp) -> state`.
        step: `(key, state, hp) -> state, metrics`, where metrics is a dictionary of numbers.
        policy: `state -> parameters`: all that is needed to act, and what a run saves.
        score: `(key, parameters, episodes) -> returns[episodes]`. Higher is better. A dictionary
            of such arrays gives metrics, which the run's `fitness` and `constraints` can name.
        inherit: `(parent, own) -> state` of a clone. By default all of the parent's.
        adopt: `(state, parameters) -> state`, to start from another run's policy.
        description: What to save beside the parameters so that they can act again.
        second_policy: `state -> parameters` of another policy. Both are scored, and the member
            is as fit as the fitter.
        init_pool: This and the rest are only for built-in learners whose members share a pool,
            such as a replay buffer. `key -> pool, environment steps taken`. `init` then also
            takes the pool, and `step` becomes
            `(key, state, hp, pool, clock) -> state, pool, metrics`, where the clock counts the
            run's steps from 0. The pool is never inherited, and every member must return the same
            one, by adding only what `from_all_members` gave it.
        learn: `(key, state, hp, pool) -> state, metrics`, the part of such a step that only reads
            the pool. It follows `step`, with the same key. Members need not take it together,
            which makes a large population faster on a CPU. Where the default scheduler has n
            members take turns, the first takes it n times, and so learns as much as it would alone.
        hand_over: `pool -> pool`, before other members use it than did last.
        store: `(pool, transitions) -> pool`, to add demonstrations to a new one.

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

    hyperparameters: Mapping[str, Any]
    init: Callable[..., State]
    step: Callable[..., tuple[Any, ...]]
    policy: Callable[[State], Parameters]
    score: Callable[[jax.Array, Parameters, int], Any]
    inherit: Callable[[State, State], State] = take_all
    adopt: Callable[[State, Parameters], State] | None = None
    description: Mapping[str, Any] = field(default_factory=dict)
    second_policy: Callable[[State], Parameters] | None = None
    init_pool: Callable[[jax.Array], tuple[Pool, int]] | None = None
    learn: Callable[[jax.Array, State, HyperValues, Pool], tuple[State, Any]] | None = None
    hand_over: Callable[[Pool], Pool] | None = None
    store: Callable[[Pool, Any], Pool] | None = None


def policies(learner: Learner, state: State) -> tuple[Parameters, ...]:
    """The policies of which the fitter gives a member its fitness."""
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


class Mean(NamedTuple):
    """A mean as sum and count. With a count of 0 it is recorded as null."""

    total: Any
    weight: Any = 1

    def merge(self) -> "Mean":
        return Mean(self.total.sum(0), self.weight.sum(0))

    def result(self) -> np.ndarray:
        mean = self.total.astype(float) / np.where(self.weight > 0, self.weight, 1)
        return np.ma.masked_array(mean, mask=self.weight == 0)


class Sum(NamedTuple):
    """A total. The host adds it up, in 64 bits, because a device's 32-bit counters wrap."""

    terms: Any

    def merge(self) -> "Sum":
        return Sum(self.terms.ravel())

    def result(self) -> np.ndarray:
        return self.terms.sum(-1, dtype=float if self.terms.dtype.kind == "f" else np.int64)


class Max(NamedTuple):
    value: Any

    def merge(self) -> "Max":
        return Max(self.value.max(0))

    def result(self) -> np.ndarray:
        return self.value.astype(float if self.value.dtype.kind == "f" else np.int64)


class Candidates(NamedTuple):
    """One step's rows of `candidates.parquet`. Merging keeps them all."""

    fitness: Any
    returns: Any
    episode_length: Any
    origin: Any  # indices into ORIGINS; -1 for a row that is not to be recorded

    def merge(self) -> "Candidates":
        return self


Metric = Mean | Sum | Max | Candidates
Metrics = Mapping[str, Any]
"""Each value is a `Metric`, or a plain array that is to be averaged."""


def mean_of(values: jax.Array, where: jax.Array | bool = True) -> Mean:
    where = jnp.broadcast_to(where, jnp.shape(values))
    return Mean(jnp.where(where, values, 0).sum(dtype=jnp.float32), where.sum())


def of_task(per_episode: Mapping[str, jax.Array], where: jax.Array) -> dict[str, Metric]:
    """The means of the task's metrics over those of these episodes in which they are finite."""
    return {TASK + name: mean_of(x, where & jnp.isfinite(x)) for name, x in per_episode.items()}


def of_update(losses: Mapping[str, jax.Array], taken: jax.Array) -> dict[str, Metric]:
    """The metrics of one gradient step. One that was skipped is counted, and its losses are not."""
    means = {name: mean_of(loss, where=taken) for name, loss in losses.items()}
    return {**means, "skipped_updates": Sum(jnp.int32(~taken))}


def added(first: Metrics, second: Metrics) -> Metrics:
    """Merges means and sums, which both takes only adding their fields."""
    # A set's order differs between processes, and so would the program that identifies a run.
    shared = sorted(first.keys() & second.keys())
    both = {name: jax.tree.map(jnp.add, first[name], second[name]) for name in shared}
    return {**first, **second, **both}


def repeat(
    update: Callable[[Any, State], tuple[State, Metrics]], state: State, times: Any
) -> tuple[State, Metrics]:
    """Applies `update(index, state)`, and adds up its means and sums. `times` may be traced."""

    def accumulate(index: Any, carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
        state, metrics = update(index, carry[0])
        return state, added(carry[1], metrics)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(update, 0, state)[1])
    repeated: tuple[State, Metrics] = jax.lax.fori_loop(0, times, accumulate, (state, zeros))
    return repeated


def merge(stacked: Metrics) -> dict[str, Metric]:
    """Merges metrics that a scan or a map has stacked."""
    return {
        name: metric.merge() if isinstance(metric, Metric) else mean_of(metric)
        for name, metric in stacked.items()
    }


def joined(blocks: Sequence[Mapping[str, Metric]]) -> dict[str, Metric]:
    """On the host: the metrics of several blocks as one's. Each leaf begins with the members."""

    def join(parts: list[Metric]) -> Any:
        how: dict[type, Callable[..., np.ndarray]] = {
            Mean: lambda *x: np.sum(x, 0),
            Max: lambda *x: np.max(x, 0),
            Sum: lambda *x: np.concatenate(x, 1),
            Candidates: lambda *x: np.concatenate(x, 1),
        }
        return jax.tree.map(how[type(parts[0])], *parts)

    return {name: join([block[name] for block in blocks]) for name in blocks[0]}
