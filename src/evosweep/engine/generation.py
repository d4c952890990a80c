"""One generation on one device: its members inherit, train and are scored.

All of this is traced inside the `shard_map` over the population.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evosweep.core.axes import LOCAL, POP, after
from evosweep.core.constraints import violation_of
from evosweep.core.keys import Purpose, derive
from evosweep.core.learner import (
    Episodes,
    HyperValues,
    Learner,
    Metric,
    Metrics,
    Pool,
    State,
    merge,
    play,
    policies,
    repeat,
)
from evosweep.core.plan import Plan
from evosweep.core.ranking import best, best_first, fitness_of, merit, scores_of
from evosweep.core.trees import select, stack, take
from evosweep.engine.population import Outcome

Trained = tuple[State, dict[str, Metric]]


class PopulationState(NamedTuple):
    members: State  # every leaf has a leading axis of members, sharded over `pop`
    pool: Pool  # the same on every device


class Inputs(NamedTuple):
    """What the host tells a generation. Arrays have an entry for each member that it trains.

    Attributes:
        first: The place of the first of them in the population.
        to_beat: The run's best fitness so far, for scoring in rounds.
        repeats: How often the learner's `learn` follows each step, where that can vary.
    """

    seed: Any
    generation: Any
    parent: Any
    hp: Any
    to_beat: Any
    first: Any = 0
    repeats: Any = None


@dataclass(frozen=True)
class Generation:
    """A generation as a function for JAX to trace: `run`.

    Attributes:
        members: How many it trains, on all devices together.
        at_once: For a number of members, how many of them to map over together.
    """

    learner: Learner
    plan: Plan
    members: int
    at_once: Callable[[int], int]

    def run(self, state: PopulationState, inputs: Inputs) -> tuple[PopulationState, Outcome]:
        state, metrics = self._trained(state, inputs)
        inputs = after((*state, metrics), inputs)
        return state, self._score(inputs, state.members, metrics, self.plan.fitness_episodes)

    def train(self, state: PopulationState, inputs: Inputs) -> tuple[PopulationState, Any]:
        """The first half of `run`, with all members' metrics."""
        state, metrics = self._trained(state, inputs)
        return state, from_all_devices(after(state, metrics))

    def assess(self, members: State, inputs: Inputs, episodes: int) -> Outcome:
        """The second half of `run`."""
        return self._score(inputs, members, {}, episodes)

    def _trained(self, state: PopulationState, inputs: Inputs) -> tuple[PopulationState, Any]:
        local, pool = local_members(self.members), state.pool
        parent = inputs.parent[local]
        members = self._inherit(parent != local, fetch(state.members, parent), state.members)
        inputs = after(members, inputs)
        if pool is not None:
            members, pool, metrics = self._train_together(inputs, local, members, pool)
        else:
            members, metrics = self._map(partial(self._train, inputs), local, members)
        return PopulationState(members, pool), metrics

    def _map(self, function: Callable[..., Any], *rows: Any) -> Any:
        return map_in_blocks(function, *rows, at_once=self.at_once)

    def _inherit(self, is_heir: jax.Array, parents: State, members: State) -> State:
        def inherit(is_heir: jax.Array, parent: State, own: State) -> State:
            return select(is_heir, self.learner.inherit(parent, own), own)

        return jax.vmap(inherit, axis_name=LOCAL)(is_heir, parents, members)

    def _keys(self, inputs: Inputs, member: jax.Array) -> jax.Array:
        key = derive(inputs.seed, Purpose.TRAIN, inputs.generation, inputs.first + member)
        return jax.random.split(key, self.plan.steps_per_generation)

    def _train(self, inputs: Inputs, member: jax.Array, state: State) -> Trained:
        hp = take(inputs.hp, member)

        def step(state: State, key: jax.Array) -> tuple[State, Any]:
            state, metrics = self.learner.step(key, state, hp)
            return state, metrics

        state, metrics = jax.lax.scan(step, state, self._keys(inputs, member))
        return state, merge(metrics)

    def _train_together(
        self, inputs: Inputs, local: jax.Array, members: State, pool: Pool
    ) -> tuple[State, Pool, dict[str, Metric]]:
        """Members that share a pool take each step together, and then learn from it in blocks."""
        hp = take(inputs.hp, local)

        def step_all(pool: Pool, clock: jax.Array, *rows: Any) -> Any:
            return over_members(lambda *x: self.learner.step(*x, pool, clock), (0, None, 0))(*rows)

        def step(carry: tuple[State, Pool], each: tuple[jax.Array, jax.Array]) -> tuple[Any, Any]:
            (members, pool), (keys, clock) = carry, each
            members, pool, metrics = step_all(pool, clock, keys, members, hp)
            if self.learner.learn:
                members, learned = self._map(partial(self._learn, inputs, pool), keys, members, hp)
                metrics = {**metrics, **learned}
            return (members, pool), metrics

        steps = self.plan.steps_per_generation
        keys = jax.vmap(partial(self._keys, inputs), out_axes=1)(local)
        clock = (inputs.generation - 1) * steps + jnp.arange(steps)
        (members, pool), metrics = jax.lax.scan(step, (members, pool), (keys, clock))
        return members, pool, jax.vmap(merge, in_axes=1, axis_size=len(local))(metrics)

    def _learn(
        self, inputs: Inputs, pool: Pool, key: jax.Array, state: State, hp: HyperValues
    ) -> tuple[State, Metrics]:
        learn = self.learner.learn
        assert learn
        if inputs.repeats is None:
            return learn(key, state, hp, pool)

        def once(index: jax.Array, state: State) -> tuple[State, Metrics]:
            own_key = select(index == 0, key, jax.random.fold_in(key, index))
            return learn(own_key, state, hp, pool)

        return repeat(once, state, inputs.repeats)

    def _score(
        self, inputs: Inputs, members: State, metrics: dict[str, Metric], most: int
    ) -> Outcome:
        rounds = self.plan.fitness_rounds if most == self.plan.fitness_episodes else 1

        def play_member(key: jax.Array, state: State) -> Episodes:
            play_one = partial(play, self.learner, key, episodes=most // rounds)
            return jax.vmap(play_one)(stack(policies(self.learner, state)))

        def play_round(key: jax.Array) -> Episodes:
            return from_all_devices(self._map(partial(play_member, key), members))

        # One key for all, so that members are compared on the same episodes.
        key = derive(inputs.seed, Purpose.FITNESS, inputs.generation)
        if rounds > 1:
            episodes, played = score_in_rounds(key, play_round, rounds, inputs.to_beat)
        else:
            episodes, played = play_round(key), None
        violation = violation_of(self.plan.constraints, episodes)
        policy_index = jax.vmap(lambda *each: best(merit(*each)))(fitness_of(episodes), violation)
        fittest = jax.vmap(take)(episodes, policy_index)
        metrics = from_all_devices(after(episodes, metrics))
        return Outcome(fittest, policy_index, episodes.lengths, metrics, played=played)


# A device's share of the members, and how states get from one device to another


def local_members(population: int) -> jax.Array:
    count = population // jax.lax.axis_size(POP)
    return jax.lax.axis_index(POP) * count + jnp.arange(count)


def from_all_devices(tree: Any) -> Any:
    return jax.tree.map(lambda x: jax.lax.all_gather(x, POP, tiled=True), tree)


def from_device_before(tree: Any) -> Any:
    devices = jax.lax.axis_size(POP)
    return jax.lax.ppermute(tree, POP, [(i, (i + 1) % devices) for i in range(devices)])


def fetch(share: Any, wanted: jax.Array) -> Any:
    """The states of the `wanted` members, on whichever devices they are.

    The shares pass around a ring, so that no device ever holds the whole population.
    """
    devices = jax.lax.axis_size(POP)
    owner, row = jnp.divmod(wanted, len(wanted))

    def pass_on(hops: jax.Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        visiting, found = from_device_before(carry[0]), carry[1]
        is_here = owner == (jax.lax.axis_index(POP) - hops) % devices
        return visiting, jax.vmap(select)(is_here, take(visiting, row), found)

    if not jax.tree.leaves(share) or devices == 1:
        return take(share, row)
    return jax.lax.fori_loop(1, devices, pass_on, (share, take(share, row)))[1]


def over_members(function: Callable[..., Any], out_axes: Any = 0) -> Callable[..., Any]:
    """`jax.vmap`, under the name `LOCAL`. A lone member's arrays get no axis, which slows a CPU."""

    def mapped(*rows: Any) -> Any:
        if len(jax.tree.leaves(rows)[0]) > 1:
            return jax.vmap(function, out_axes=out_axes, axis_name=LOCAL)(*rows)
        alone = partial(function, *take(rows, 0))
        return jax.vmap(alone, out_axes=out_axes, axis_name=LOCAL, axis_size=1)()

    return mapped


def map_in_blocks(function: Callable[..., Any], *rows: Any, at_once: Callable[[int], int]) -> Any:
    """Like `jax.vmap(function)(*rows)`, in blocks of the size that `at_once` gives."""
    count = len(jax.tree.leaves(rows)[0])
    size = at_once(count)
    if size == count:
        return over_members(function)(*rows)
    # The `batch_size` of `lax.map` fails on an empty array, of which MuJoCo's states have many.
    blocks = jax.tree.map(lambda x: x.reshape(count // size, size, *x.shape[1:]), rows)
    results = jax.lax.map(lambda block: over_members(function)(*block), blocks)
    return jax.tree.map(lambda x: x.reshape(count, *x.shape[2:]), results)


# Scoring in rounds, which ends as soon as the order of the members is clear


_NOISE_SHARE = 0.25  # of the variance between the members' means, below which their order is clear
_FAR = 3  # standard errors of a mean


def score_in_rounds(
    key: jax.Array, play_round: Callable[[jax.Array], Episodes], rounds: int, to_beat: jax.Array
) -> tuple[Episodes, jax.Array]:
    """All members play the same episodes, so that each fitness stays a plain mean.

    Args:
        play_round: Gives episodes of shape `[members, policies, episodes of a round]`.
        to_beat: The run's best fitness so far. A higher one always rests on all the episodes,
            because a stopping rule may take it at its word.

    Returns:
        The episodes of all rounds, with zeros for those that were not played, and how many were.
    """
    like = jax.eval_shape(play_round, key)
    size = like.returns.shape[-1]

    def is_open(carry: tuple[Episodes, jax.Array]) -> jax.Array:
        scores, played = scores_of(carry[0]), carry[1]
        fittest = jax.vmap(take)(scores, jax.vmap(best)(scores.sum(-1)))
        is_new_best = (fittest.sum(-1) / played > to_beat).any()
        is_settled = (played > 0) & order_is_clear(fittest, played) & ~is_new_best
        return (played < rounds * size) & ~is_settled

    def play(carry: tuple[Episodes, jax.Array]) -> tuple[Episodes, jax.Array]:
        so_far, played = carry
        new = play_round(jax.random.fold_in(key, played))
        write = lambda x, part: jax.lax.dynamic_update_slice_in_dim(x, part, played, -1)  # noqa: E731
        return jax.tree.map(write, so_far, new), played + size

    empty = jax.tree.map(lambda x: jnp.zeros((*x.shape[:-1], rounds * size), x.dtype), like)
    return jax.lax.while_loop(is_open, play, (empty, jnp.int32(0)))


def order_is_clear(scores: jax.Array, played: jax.Array) -> jax.Array:
    """Whether the means of the first episodes differ by far more than their noise.

    That must hold among all members, and also within every leading group that is far ahead of the
    rest: those who lag would otherwise make up all the difference. Members that tie have no order.
    """
    counts = jnp.arange(scores.shape[1]) < played
    means = scores.mean(1, where=counts)
    order, finite = best_first(means), jnp.isfinite(means).sum()
    behind = scores[order[0]] - scores[order]
    lag = behind.mean(1, where=counts)

    # Entry k is about the best k + 1. What an episode gives to them all alike is no noise.
    size = jnp.arange(1, len(scores) + 1)
    spread = _running_variance(lag[:, None])[:, 0]
    noise = _running_variance(behind - lag[:, None]).sum(1, where=counts) / (played - 1) / played
    gap = jnp.diff(lag, append=jnp.inf)
    is_apart = (size > 1) & (size < finite) & (gap > lag + _FAR * jnp.sqrt(noise))
    is_group = is_apart | (size == finite)
    return (finite > 1) & (noise < _NOISE_SHARE * spread).all(where=is_group)


def _running_variance(rows: jax.Array) -> jax.Array:
    """The sample variance of the first row, of the first two, and so on."""
    size = jnp.arange(1, len(rows) + 1)[:, None]
    squares = jnp.cumsum(rows**2, 0) - jnp.cumsum(rows, 0) ** 2 / size
    return jnp.maximum(squares, 0) / jnp.maximum(size - 1, 1)
