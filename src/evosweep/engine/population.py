"""A learner mapped over members and sharded over a mesh: the only code that runs on the devices."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from evosweep.core import metrics as metrics_lib
from evosweep.core.axes import LOCAL, POP
from evosweep.core.keys import Purpose, derive
from evosweep.core.learner import (
    Episodes,
    HyperValues,
    Learner,
    Parameters,
    Pool,
    State,
    play,
    policies,
)
from evosweep.core.plan import Plan
from evosweep.core.ranking import best, fitness_of
from evosweep.core.trees import select, stack, take
from evosweep.engine import compiler


class PopulationState(NamedTuple):
    members: State  # every leaf has a leading axis of members, sharded over `pop`
    pool: Pool  # the same on every device


class Outcome(NamedTuple):
    """What the host fetches after a generation. Every leaf has a leading axis of members."""

    episodes: Episodes  # of each member's fittest contender
    contender: Any
    scoring_steps: Any  # the lengths of all its contenders' episodes
    metrics: dict[str, metrics_lib.Metric]


_STATE = PopulationState(members=P(POP), pool=P())
_SAME = P()


class Population:
    """Compiled functions of the whole population.

    Seeds, generations and hyperparameters are arguments, so each function compiles once, and runs
    that differ only in those share it through the compilation cache.
    """

    def __init__(self, learner: Learner, plan: Plan, mesh: Mesh) -> None:
        self._learner, self._plan, self._mesh = learner, plan, mesh
        self.init = self._compile(self._init, (_SAME,) * 3, (_STATE, _SAME))
        self.generation = self._compile(
            self._generation, (_STATE, *(_SAME,) * 4), (_STATE, _SAME), donate=True
        )
        self.evaluate = self._compile(self._evaluate, (P(POP), *(_SAME,) * 5), _SAME)

    def abstract_state(self, hp: HyperValues) -> PopulationState:
        """The state's shapes, dtypes and shardings. Nothing is compiled or allocated."""
        state, _ = self.init.eval_shape(0, 0, hp)

        def place(sharding: NamedSharding, part: Any) -> Any:
            return jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), part
            )

        return PopulationState(*map(place, self._shardings(_STATE), state))

    def _shardings(self, specs: Any) -> Any:
        return jax.tree.map(partial(NamedSharding, self._mesh), specs)

    def _compile(
        self, function: Callable[..., Any], ins: Any, outs: Any, donate: bool = False
    ) -> Any:
        # Unchecked, because the check rejects any scan that starts from a constant.
        sharded = jax.shard_map(
            function, mesh=self._mesh, in_specs=ins, out_specs=outs, check_vma=False
        )
        return jax.jit(
            sharded,
            # Stated, or a restored state would differ from a new one and miss the cache.
            in_shardings=self._shardings(ins),
            out_shardings=self._shardings(outs),
            donate_argnums=(0,) if donate else (),
            compiler_options=compiler.options_for(self._mesh),
        )

    def _init(
        self, seed: jax.Array, generation: jax.Array, hp: HyperValues
    ) -> tuple[PopulationState, jax.Array]:
        """A new population, and the environment steps that filled its pool."""
        init_pool = self._learner.init_pool or (lambda key: (None, 0))
        pool, env_steps = init_pool(derive(seed, Purpose.POOL, generation))
        shared = () if pool is None else (pool,)

        def init_member(member: jax.Array) -> State:
            key = derive(seed, Purpose.INIT, generation, member)
            return self._learner.init(key, take(hp, member), *shared)

        members = jax.vmap(init_member)(self._local_members())
        # A state made from Python numbers would change its type in the first generation.
        return jax.tree.map(_strongly_typed, PopulationState(members, pool)), jnp.asarray(env_steps)

    def _generation(
        self,
        state: PopulationState,
        seed: jax.Array,
        generation: jax.Array,
        parent: jax.Array,
        hp: HyperValues,
    ) -> tuple[PopulationState, Outcome]:
        """Every member inherits as decided, trains, and is scored."""
        local = self._local_members()
        parents = take(_from_all_devices(state.members), parent[local])

        def run_member(
            member: jax.Array, own: State, inherited: State
        ) -> tuple[State, Pool, Outcome]:
            own = select(parent[member] == member, own, self._learner.inherit(inherited, own))
            key = derive(seed, Purpose.TRAIN, generation, member)
            own, pool, metrics = self._train(key, own, take(hp, member), state.pool, generation)
            # One key for all, so that members are compared on the same episodes.
            scores = self._score(derive(seed, Purpose.FITNESS, generation), own)
            return own, pool, Outcome(*scores, metrics)

        rows = local, state.members, parents
        at_once = compiler.members_at_once(self._mesh, len(local))
        # Members that share a pool must take each step together.
        if state.pool is None and at_once < len(local):
            members, pool, outcome = jax.lax.map(
                lambda row: run_member(*row), rows, batch_size=at_once
            )
        else:
            members, pool, outcome = jax.vmap(run_member, out_axes=(0, None, 0), axis_name=LOCAL)(
                *rows
            )
        return PopulationState(members, pool), _from_all_devices(outcome)

    def _train(
        self, key: jax.Array, state: State, hp: HyperValues, pool: Pool, generation: jax.Array
    ) -> tuple[State, Pool, dict[str, metrics_lib.Metric]]:
        def step(carry: tuple[State, Pool], inputs: tuple[jax.Array, jax.Array]) -> tuple[Any, Any]:
            (state, pool), (key, clock) = carry, inputs
            if pool is None:
                state, metrics = self._learner.step(key, state, hp)
            else:
                state, pool, metrics = self._learner.step(key, state, hp, pool, clock)
            return (state, pool), metrics

        steps = self._plan.steps_per_generation
        inputs = jax.random.split(key, steps), (generation - 1) * steps + jnp.arange(steps)
        (state, pool), metrics = jax.lax.scan(step, (state, pool), inputs)
        return state, pool, metrics_lib.merge(metrics)

    def _score(self, key: jax.Array, state: State) -> tuple[Episodes, jax.Array, Any]:
        play_one = partial(play, self._learner, key, episodes=self._plan.fitness_episodes)
        episodes = jax.vmap(play_one)(stack(policies(self._learner, state)))
        contender = best(fitness_of(episodes))
        return take(episodes, contender), contender, episodes.lengths

    def _evaluate(
        self,
        members: State,
        member: jax.Array,
        contender: jax.Array,
        seed: jax.Array,
        purpose: jax.Array,
        generation: jax.Array,
    ) -> tuple[Parameters, Episodes]:
        """One member's policy, and its score on episodes of their own."""
        device, row = jnp.divmod(member, len(self._local_members()))
        offered = take(stack(policies(self._learner, take(members, row))), contender)
        parameters = take(jax.lax.all_gather(offered, POP), device)
        key = derive(seed, purpose, generation)
        return parameters, play(self._learner, key, parameters, self._plan.eval.episodes)

    def _local_members(self) -> jax.Array:
        count = self._plan.population // self._mesh.shape[POP]
        return jax.lax.axis_index(POP) * count + jnp.arange(count)


def _from_all_devices(tree: Any) -> Any:
    return jax.tree.map(lambda x: jax.lax.all_gather(x, POP, tiled=True), tree)


def _strongly_typed(leaf: Any) -> jax.Array:
    leaf = jnp.asarray(leaf)
    return leaf.astype(leaf.dtype) if leaf.weak_type else leaf
