"""A learner mapped over members and sharded over a mesh: the only code that runs on the devices."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from evosweep.core.axes import POP
from evosweep.core.keys import Purpose, derive
from evosweep.core.learner import (
    Episodes,
    HyperValues,
    Learner,
    Metric,
    Parameters,
    State,
    check_finished,
    play,
    policies,
)
from evosweep.core.plan import Plan
from evosweep.core.trees import by_path, from_paths, stack, take
from evosweep.engine import compiler, migrations
from evosweep.engine.generation import Generation, Inputs, PopulationState, local_members
from evosweep.engine.population import Outcome, Values, Weights

_STATE = PopulationState(members=P(POP), pool=P())
_SAME = P()


class CompiledPopulation:
    """The `Population` whose members are one sharded pytree.

    Seeds, generations and hyperparameters are arguments of its compiled functions, so each compiles
    once, and runs that differ only in those share it through the compilation cache.

    Args:
        searchable: The names of the learner's hyperparameters.
    """

    _smallest_block = compiler.SMALLEST_BLOCK

    def __init__(
        self,
        learner: Learner,
        plan: Plan,
        mesh: Mesh,
        searchable: Iterable[str],
        team_size: int = 1,
    ) -> None:
        self._learner, self._plan, self._mesh = learner, plan, mesh
        self._searchable = sorted(searchable)
        self.init = self._compile(self._init, (_SAME,) * 3, (_STATE, _SAME))
        at_once = partial(compiler.members_at_once, mesh, fewest=self._smallest_block)
        parts, ins = Generation(learner, plan, at_once, team_size), (_STATE, _SAME)
        self.generation = self._compile(parts.run, ins, ins, donate=True)
        self._block = self._compile(parts.train, ins, ins, donate=True)
        self._assessor = cache(
            lambda n: self._compile(partial(parts.assess, episodes=n), (P(POP), _SAME), _SAME)
        )
        self._policy_of = self._compile(self._policy, (P(POP), _SAME, _SAME), _SAME)
        self._scorers: dict[int, Any] = {}  # by the number of episodes
        self._scoring_mesh = mesh

    @property
    def description(self) -> Mapping[str, Any]:
        return self._learner.description

    @cached_property
    def abstract_state(self) -> PopulationState:
        """The state's shapes, dtypes and shardings. Nothing is compiled or allocated."""
        hp = dict.fromkeys(self._searchable, np.zeros(self._plan.population, np.float32))
        state, _ = self.init.eval_shape(0, 0, hp)

        def place(sharding: NamedSharding, part: Any) -> Any:
            return jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), part
            )

        return PopulationState(*map(place, _shardings(self._mesh, _STATE), state))

    @cached_property
    def _abstract_policy(self) -> Parameters:
        members = self.abstract_state.members
        return jax.eval_shape(lambda members: self._learner.policy(take(members, 0)), members)

    def initialize(
        self, restored: PopulationState | None, generation: int, hp: Values
    ) -> tuple[PopulationState, int]:
        arguments = self._plan.seed, generation, _as_float32(hp)
        if self._learner.init_pool:
            self._compile_ahead(*arguments)
        fresh, prefill_steps = self.init(*arguments)
        state = fresh if restored is None else restored._replace(pool=fresh.pool)
        return state, int(prefill_steps)

    def is_whole(self, restored: PopulationState) -> bool:
        return restored.pool is not None or self.abstract_state.pool is None

    def repeats_itself(self, restored: PopulationState | None) -> bool:
        return True

    def advance(
        self,
        state: PopulationState,
        generation: int,
        parent: np.ndarray,
        hp: Values,
        to_beat: float,
        in_teams: bool = False,
    ) -> tuple[PopulationState, Outcome]:
        given = parent.astype(np.int32), _as_float32(hp), np.float32(to_beat), in_teams
        state, outcome = self.generation(state, Inputs(self._plan.seed, generation, *given))
        return state, _fetched(outcome)

    def train(
        self, state: PopulationState, block: int, parent: np.ndarray, hp: Values
    ) -> tuple[PopulationState, dict[str, Metric]]:
        """What `advance` does before it scores, as if `block` were the generation."""
        given = parent.astype(np.int32), _as_float32(hp), None, False
        state, metrics = self._block(state, Inputs(self._plan.seed, block, *given))
        return state, jax.device_get(metrics)

    def assess(
        self, state: PopulationState, generation: int, episodes: int, to_beat: float
    ) -> Outcome:
        """The scoring of `advance`, on that many episodes."""
        inputs = Inputs(self._plan.seed, generation, None, None, np.float32(to_beat), None)
        return _fetched(self._assessor(episodes)(state.members, inputs))

    def policy(self, state: PopulationState, member: int, policy_index: int) -> Weights:
        return by_path(jax.device_get(self._policy_of(state.members, member, policy_index)))

    def score(self, weights: Weights, episodes: int, purpose: Purpose, index: int) -> Episodes:
        if episodes not in self._scorers:
            play_apart = partial(self._play_apart, episodes=episodes)
            self._scorers[episodes] = self._compile(
                play_apart, (_SAME,) * 4, _SAME, mesh=self._scoring_mesh
            )
        parameters = from_paths(self._abstract_policy, dict(weights))
        when = self._plan.seed, int(purpose), index
        return check_finished(jax.device_get(self._scorers[episodes](parameters, *when)))

    def save(self, folder: Path, state: PopulationState, progress: Mapping[str, Any]) -> None:
        from evosweep.engine import orbax_files  # slow to import, and a refused config needs none

        with_pool = self._plan.checkpoint.replay_buffer and state.pool is not None
        pool = {"pool": state.pool} if with_pool else {}
        marks = {"has_pool": with_pool, migrations.HAS_FRAMES: True}
        orbax_files.save(folder, {**progress, **marks}, members=state.members, **pool)
        compiler.release_memory()

    def restore(self, folder: Path) -> tuple[PopulationState, dict[str, Any]]:
        from evosweep.engine import orbax_files

        progress, like = orbax_files.read_progress(folder), self.abstract_state
        if migrations.is_format_1(progress):
            return migrations.state_to_2(folder, like, progress)
        members = orbax_files.read_tree(folder, "members", like.members)
        pool = migrations.read_pool(folder, like.pool, progress) if progress["has_pool"] else None
        return PopulationState(members, pool), progress

    def close(self) -> None:
        """Its arrays go with their last reference."""

    def _compile_ahead(self, seed: int, generation: int, hp: Values) -> None:
        """Compiling takes some hundred megabytes, which are free again before a pool needs them."""
        parent = np.zeros(self._plan.population, np.int32)
        inputs = Inputs(seed, generation, parent, hp, np.float32(0), False)
        self.init.lower(seed, generation, hp).compile()
        self.generation.lower(self.abstract_state, inputs).compile()
        compiler.release_memory()

    def _compile(
        self,
        function: Callable[..., Any],
        ins: Any,
        outs: Any,
        donate: bool = False,
        mesh: Mesh | None = None,
    ) -> Any:
        mesh = mesh or self._mesh
        # Unchecked, because the check rejects any scan that starts from a constant.
        sharded = jax.shard_map(function, mesh=mesh, in_specs=ins, out_specs=outs, check_vma=False)
        return compiler.jit(
            sharded,
            mesh,
            self._plan.numerics,
            # Stated, or a restored state would differ from a new one and miss the cache.
            in_shardings=_shardings(mesh, ins),
            out_shardings=_shardings(mesh, outs),
            donate_argnums=(0,) if donate else (),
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

        members = jax.vmap(init_member)(local_members(self._plan.population))
        # A state made from Python numbers would change its type in the first generation.
        return jax.tree.map(_strongly_typed, PopulationState(members, pool)), jnp.asarray(env_steps)

    def _policy(self, members: State, member: jax.Array, policy_index: jax.Array) -> Parameters:
        device, row = jnp.divmod(member, len(local_members(self._plan.population)))
        offered = take(stack(policies(self._learner, take(members, row))), policy_index)
        return take(jax.lax.all_gather(offered, POP), device)

    def _play_apart(
        self,
        parameters: Parameters,
        seed: jax.Array,
        purpose: jax.Array,
        index: jax.Array,
        episodes: int,
    ) -> Episodes:
        return play(self._learner, derive(seed, purpose, index), parameters, episodes)


def _fetched(outcome: Outcome) -> Outcome:
    outcome = jax.device_get(outcome)
    check_finished(outcome.episodes)
    if outcome.played is None:
        return outcome
    episodes = jax.tree.map(lambda x: x[:, : outcome.played], outcome.episodes)
    return outcome._replace(episodes=episodes, played=None)


def _shardings(mesh: Mesh, specs: Any) -> Any:
    return jax.tree.map(partial(NamedSharding, mesh), specs)


def _as_float32(hp: Values) -> dict[str, np.ndarray]:
    return {name: values.astype(np.float32) for name, values in hp.items()}


def _strongly_typed(leaf: Any) -> jax.Array:
    leaf = jnp.asarray(leaf)
    return leaf.astype(leaf.dtype) if leaf.weak_type else leaf
