"""One generation on one device: its members inherit, train and are scored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evosweep.core.axes import LOCAL, after
from evosweep.core.keys import Purpose, derive
from evosweep.core.learner import Episodes, Learner, Metric, Pool, State, merge, play, policies
from evosweep.core.plan import Plan
from evosweep.core.ranking import best, fitness_of
from evosweep.core.trees import select, stack, take
from evosweep.engine import scoring
from evosweep.engine.members import (
    fetch,
    from_all_devices,
    from_device_before,
    local_members,
    map_in_blocks,
)
from evosweep.engine.population import Outcome

Trained = tuple[State, dict[str, Metric]]


class PopulationState(NamedTuple):
    members: State  # every leaf has a leading axis of members, sharded over `pop`
    pool: Pool  # the same on every device


class Orders(NamedTuple):
    """What the host tells a generation. Arrays have an entry for each member of the population."""

    seed: Any
    generation: Any
    parent: Any
    hp: Any
    to_beat: Any
    in_teams: Any


@dataclass(frozen=True)
class Generation:
    """Attributes:
    at_once: For a number of members, how many of them to map over together.
    team_size: How many members take turns at training one state, in a generation `in_teams`.
    """

    learner: Learner
    plan: Plan
    at_once: Callable[[int], int]
    team_size: int = 1

    def run(self, state: PopulationState, orders: Orders) -> tuple[PopulationState, Outcome]:
        local, pool = local_members(self.plan.population), state.pool
        parent = orders.parent[local]
        members = self._inherit(parent != local, fetch(state.members, parent), state.members)
        orders = after(members, orders)
        if pool is not None:
            members, pool, metrics = self._train_together(orders, local, members, pool)
        elif self.team_size > 1:
            members, metrics = self._train_in_turns(orders, local, members)
        else:
            members, metrics = self._map(partial(self._train, orders), local, members)
        orders = after((members, pool, metrics), orders)
        return PopulationState(members, pool), self._score(orders, members, metrics)

    def _map(self, function: Callable[..., Any], *rows: Any) -> Any:
        return map_in_blocks(function, *rows, at_once=self.at_once)

    def _inherit(self, is_heir: jax.Array, parents: State, members: State) -> State:
        def inherit(is_heir: jax.Array, parent: State, own: State) -> State:
            return select(is_heir, self.learner.inherit(parent, own), own)

        return jax.vmap(inherit, axis_name=LOCAL)(is_heir, parents, members)

    def _keys(self, orders: Orders, member: jax.Array) -> jax.Array:
        key = derive(orders.seed, Purpose.TRAIN, orders.generation, member)
        return jax.random.split(key, self.plan.steps_per_generation)

    def _train(self, orders: Orders, member: jax.Array, state: State) -> Trained:
        hp = take(orders.hp, member)

        def step(state: State, key: jax.Array) -> tuple[State, Any]:
            state, metrics = self.learner.step(key, state, hp)
            return state, metrics

        state, metrics = jax.lax.scan(step, state, self._keys(orders, member))
        return state, merge(metrics)

    def _train_in_turns(self, orders: Orders, local: jax.Array, members: State) -> Trained:
        """Every `team_size`th member at a time. In a team, each goes on from the one before it."""
        count, size = len(local), self.team_size

        def take_turn(turn: jax.Array, so_far: Trained) -> Trained:
            members = so_far[0]
            first = (turn - jnp.where(orders.in_teams, local[0], 0)) % size
            rows = first + jnp.arange(0, count, size)  # any beyond the share are dropped
            before = take(members, rows - 1)
            if count % size:  # a team reaches over from another device
                arrived = from_device_before(take(members, -1))
                before = jax.vmap(select, (0, None, 0))(rows == 0, arrived, before)

            def train() -> Trained:
                takes_over = jnp.full(len(rows), orders.in_teams & (turn > 0))
                states = self._inherit(takes_over, before, take(members, rows))
                new = train_block(local[rows], states)
                return jax.tree.map(lambda x, y: x.at[rows].set(y, mode="drop"), so_far, new)

            result: Trained = jax.lax.cond(first < count, train, lambda: so_far)
            return result

        train_block = jax.jit(partial(self._map, partial(self._train, orders)), inline=True)
        _, like = jax.eval_shape(train_block, *take((local, members), slice(0, None, size)))
        no_metrics = jax.tree.map(lambda x: jnp.zeros((count, *x.shape[1:]), x.dtype), like)
        trained: Trained = jax.lax.fori_loop(0, size, take_turn, (members, no_metrics))
        return trained

    def _train_together(
        self, orders: Orders, local: jax.Array, members: State, pool: Pool
    ) -> tuple[State, Pool, dict[str, Metric]]:
        """Members that share a pool take each step together, and then learn from it in blocks."""
        hp, learn = take(orders.hp, local), self.learner.learn
        step_all = jax.vmap(
            self.learner.step, (0, 0, 0, None, None), out_axes=(0, None, 0), axis_name=LOCAL
        )

        def step(carry: tuple[State, Pool], inputs: tuple[jax.Array, jax.Array]) -> tuple[Any, Any]:
            (members, pool), (keys, clock) = carry, inputs
            members, pool, metrics = step_all(keys, members, hp, pool, clock)
            if learn:
                members, learned = self._map(
                    lambda key, state, hp: learn(key, state, hp, pool), keys, members, hp
                )
                metrics = {**metrics, **learned}
            return (members, pool), metrics

        steps = self.plan.steps_per_generation
        keys = jax.vmap(partial(self._keys, orders), out_axes=1)(local)
        clock = (orders.generation - 1) * steps + jnp.arange(steps)
        (members, pool), metrics = jax.lax.scan(step, (members, pool), (keys, clock))
        return members, pool, jax.vmap(merge, in_axes=1, axis_size=len(local))(metrics)

    def _score(self, orders: Orders, members: State, metrics: dict[str, Metric]) -> Outcome:
        rounds = self.plan.fitness_rounds

        def play_member(key: jax.Array, state: State) -> Episodes:
            play_one = partial(
                play, self.learner, key, episodes=self.plan.fitness_episodes // rounds
            )
            return jax.vmap(play_one)(stack(policies(self.learner, state)))

        def play_round(key: jax.Array) -> Episodes:
            return from_all_devices(self._map(partial(play_member, key), members))

        # One key for all, so that members are compared on the same episodes.
        key = derive(orders.seed, Purpose.FITNESS, orders.generation)
        if rounds > 1:
            episodes, played = scoring.in_rounds(key, play_round, rounds, orders.to_beat)
        else:
            episodes, played = play_round(key), None
        contender = jax.vmap(best)(fitness_of(episodes))
        fittest = jax.vmap(take)(episodes, contender)
        metrics = from_all_devices(after(episodes, metrics))
        return Outcome(fittest, contender, episodes.lengths, metrics, played=played)
