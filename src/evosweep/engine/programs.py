"""A learner mapped over members and sharded over a mesh: the only code that runs on the devices."""

from collections.abc import Callable, Iterable
from functools import cache, cached_property, partial, reduce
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
    Parameters,
    Pool,
    State,
    play,
    policies,
)
from evosweep.core.plan import Plan
from evosweep.core.trees import stack, take
from evosweep.engine import compiler
from evosweep.engine.generation import Generation, PopulationState, local_members

_EACH, _SAME = P(POP), P()
_STATE = PopulationState(members=_EACH, pool=_SAME)


class Programs:
    """The compiled functions for `width` members that train side by side.

    Seeds, generations and hyperparameters are their arguments, so each compiles once, and runs that
    differ only in those share it through the compilation cache.

    Args:
        searchable: The names of the learner's hyperparameters.
        is_simulated: Whether the environment's steps are taken outside JAX.
        recorded: Gives the batches of transitions that a new pool is to store.
    """

    def __init__(
        self,
        learner: Learner,
        plan: Plan,
        mesh: Mesh,
        searchable: Iterable[str],
        width: int,
        is_simulated: bool = False,
        recorded: Callable[[], Iterable[Any]] = tuple,
    ) -> None:
        self.learner, self.width, self._recorded = learner, width, recorded
        self._numerics, self._mesh, self._searchable = plan.numerics, mesh, sorted(searchable)
        # Each call of a simulator has a cost, whatever its batch.
        fewest = 16 if is_simulated else compiler.SMALLEST_BLOCK
        at_once = partial(compiler.members_at_once, mesh, fewest=fewest)
        # On the whole mesh, every device would have a simulator play every episode of one policy.
        scoring_mesh = Mesh(mesh.devices[:1], mesh.axis_names) if is_simulated else mesh
        parts, ins = Generation(learner, plan, width, at_once), (_STATE, _SAME)

        self.init_pool = self._compile(self._init_pool, (_SAME,) * 2, _SAME)
        self.init_members = self._compile(self._init_members, (_SAME,) * 5, _EACH)
        self.generation = self._compile(parts.run, ins, ins, donate=True)
        self.train = self._compile(parts.train, ins, ins, donate=True)
        self.assessor = cache(
            lambda n: self._compile(partial(parts.assess, episodes=n), (_EACH, _SAME), _SAME)
        )
        self.hand_over = learner.hand_over and self._compile(
            learner.hand_over, (_SAME,), _SAME, donate=True
        )
        self.policy = self._compile(self._policy, (_EACH, _SAME, _SAME), _SAME)
        self.scorer = cache(
            lambda n: self._compile(partial(self._play, n), (_SAME,) * 4, _SAME, mesh=scoring_mesh)
        )

    def new_pool(self, seed: int, generation: int) -> tuple[Pool, int]:
        """With the environment steps that it took, of which recorded ones are none."""
        pool, env_steps = self.init_pool(seed, generation)
        if self.learner.store:
            store = self._compile(self.learner.store, (_SAME,) * 2, _SAME, donate=True)
            pool = reduce(store, self._recorded(), pool)
        return pool, int(env_steps)

    @cached_property
    def abstract_state(self) -> PopulationState:
        """The state's shapes, dtypes and shardings. Nothing is compiled or allocated."""
        hp = dict.fromkeys(self._searchable, np.zeros(self.width, np.float32))
        pool, _ = self.init_pool.eval_shape(0, 0)
        members = self.init_members.eval_shape(0, 0, hp, 0, pool)

        def place(sharding: NamedSharding, part: Any) -> Any:
            return jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), part
            )

        return PopulationState(*map(place, _shardings(self._mesh, _STATE), (members, pool)))

    @cached_property
    def abstract_policy(self) -> Parameters:
        members = self.abstract_state.members
        return jax.eval_shape(lambda members: self.learner.policy(take(members, 0)), members)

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
            self._numerics,
            # Stated, or a restored state would differ from a new one and miss the cache.
            in_shardings=_shardings(mesh, ins),
            out_shardings=_shardings(mesh, outs),
            donate_argnums=(0,) if donate else (),
        )

    def _init_pool(self, seed: jax.Array, generation: jax.Array) -> tuple[Pool, jax.Array]:
        """With the environment steps that filled it."""
        init_pool = self.learner.init_pool or (lambda key: (None, 0))
        pool, env_steps = init_pool(derive(seed, Purpose.POOL, generation))
        return jax.tree.map(_strongly_typed, pool), jnp.asarray(env_steps)

    def _init_members(
        self, seed: jax.Array, generation: jax.Array, hp: HyperValues, first: jax.Array, pool: Pool
    ) -> State:
        shared = () if pool is None else (pool,)

        def init_member(member: jax.Array) -> State:
            key = derive(seed, Purpose.INIT, generation, first + member)
            return self.learner.init(key, take(hp, member), *shared)

        return jax.tree.map(_strongly_typed, jax.vmap(init_member)(local_members(self.width)))

    def _policy(self, members: State, member: jax.Array, policy_index: jax.Array) -> Parameters:
        device, row = jnp.divmod(member, len(local_members(self.width)))
        offered = take(stack(policies(self.learner, take(members, row))), policy_index)
        return take(jax.lax.all_gather(offered, POP), device)

    def _play(
        self,
        episodes: int,
        parameters: Parameters,
        seed: jax.Array,
        purpose: jax.Array,
        index: jax.Array,
    ) -> Episodes:
        return play(self.learner, derive(seed, purpose, index), parameters, episodes)


def _shardings(mesh: Mesh, specs: Any) -> Any:
    return jax.tree.map(partial(NamedSharding, mesh), specs)


def _strongly_typed(leaf: Any) -> jax.Array:
    """A state made from Python numbers would change its type in the first generation."""
    leaf = jnp.asarray(leaf)
    return leaf.astype(leaf.dtype) if leaf.weak_type else leaf
