"""The `Population` of a JAX learner: groups of members, which take turns on the devices.

A group is one sharded pytree, and usually it holds all members. A population that is to change its
size often has narrow groups instead, so that the same compiled functions serve every size.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from evosweep.core.axes import LOCAL
from evosweep.core.keys import Purpose
from evosweep.core.learner import Episodes, Metric, Pool, State, check_finished, joined
from evosweep.core.plan import Plan
from evosweep.core.scheduler import NEW, survivors
from evosweep.core.trees import by_path, from_paths, is_key, take
from evosweep.engine import compiler, migrations
from evosweep.engine.generation import Inputs, PopulationState
from evosweep.engine.population import IncompatibleCheckpoint, Outcome, Values, Weights
from evosweep.engine.programs import Programs


class Groups(NamedTuple):
    members: tuple[State, ...]  # of each group, with a leading axis of `width`
    pool: Pool
    width: int

    @property
    def size(self) -> int:
        return len(self.members) * self.width


class CompiledPopulation:
    """Its state is `Groups`.

    Args:
        programs_for: Those for a width, the same at each call.
        width_for: That of the groups, in a population of a size.
    """

    def __init__(
        self, plan: Plan, programs_for: Callable[[int], Programs], width_for: Callable[[int], int]
    ) -> None:
        self.plan, self.programs_for, self.width_for = plan, programs_for, width_for
        self.programs = programs_for(width_for(plan.population))

    @property
    def description(self) -> Mapping[str, Any]:
        return self.programs.learner.description

    @property
    def abstract_state(self) -> PopulationState:
        """The shapes of the largest population, as if it were one group."""
        members, pool = self.programs.abstract_state

        def widened(x: Any) -> jax.ShapeDtypeStruct:
            return x.update(shape=(self.plan.population, *x.shape[1:]))

        return PopulationState(jax.tree.map(widened, members), pool)

    def initialize(
        self, restored: Groups | None, generation: int, size: int, hp: Values
    ) -> tuple[Groups, int]:
        programs = self.programs_for(restored.width if restored else self.width_for(size))
        pool, prefill_steps = programs.new_pool(self.plan.seed, generation)
        members = restored.members if restored else self._new(programs, generation, size, hp, pool)
        return Groups(members, pool, programs.width), prefill_steps

    def is_whole(self, restored: Groups) -> bool:
        return restored.pool is not None or self.programs.abstract_state.pool is None

    def repeats_itself(self, restored: Groups | None) -> bool:
        return True

    def advance(
        self,
        state: Groups,
        generation: int,
        parent: np.ndarray,
        hp: Values,
        to_beat: float,
        blocks: range | None = None,
    ) -> tuple[Groups, Outcome]:
        if blocks is None:
            state, outcomes = self._each_group("generation", state, generation, parent, hp, to_beat)
            return state, _of_all(outcomes)
        metrics = list[dict[str, Metric]]()
        for block in blocks:
            state, trained = self.train(state, block, parent, hp)
            parent, metrics = np.arange(len(parent)), [*metrics, trained]
        outcome = self.assess(state, generation, self.plan.fitness_episodes, to_beat)
        return state, outcome._replace(metrics=joined(metrics), blocks=len(blocks))

    def train(
        self, state: Groups, block: int, parent: np.ndarray, hp: Values
    ) -> tuple[Groups, dict[str, Metric]]:
        """What `advance` does before it scores, for one block."""
        state, metrics = self._each_group("train", state, block, parent, hp, 0)
        return state, _concatenated(jax.device_get(metrics))

    def assess(self, state: Groups, generation: int, episodes: int, to_beat: float) -> Outcome:
        """The scoring of `advance`, on that many episodes."""
        inputs = Inputs(self.plan.seed, generation, None, None, np.float32(to_beat))
        assess = self.programs_for(state.width).assessor(episodes)
        return _of_all([jax.device_get(assess(group, inputs)) for group in state.members])

    def policy(self, state: Groups, member: int, policy_index: int) -> Weights:
        group, row = divmod(member, state.width)
        policy = self.programs_for(state.width).policy(state.members[group], row, policy_index)
        return by_path(jax.device_get(policy))

    def score(self, weights: Weights, episodes: int, purpose: Purpose, index: int) -> Episodes:
        parameters = from_paths(self.programs.abstract_policy, dict(weights))
        when = self.plan.seed, int(purpose), index
        return check_finished(jax.device_get(self.programs.scorer(episodes)(parameters, *when)))

    def save(self, folder: Path, state: Groups, progress: Mapping[str, Any]) -> None:
        from evosweep.engine import orbax_files  # slow to import, and a refused config needs none

        with_pool = self.plan.checkpoint.replay_buffer and state.pool is not None
        pool = {"pool": state.pool} if with_pool else {}
        marks = {"has_pool": with_pool, "width": state.width, migrations.HAS_FRAMES: True}
        groups = {_item(index): group for index, group in enumerate(state.members)}
        orbax_files.save(folder, {**progress, **marks}, **groups, **pool)
        compiler.release_memory()

    def restore(self, folder: Path) -> tuple[Groups, dict[str, Any]]:
        from evosweep.engine import orbax_files

        progress = orbax_files.read_progress(folder)
        size = len(progress["members"]["fitness"]["values"])
        width = progress.get("width", size)
        like = self.programs_for(width).abstract_state
        if migrations.is_format_1(progress):
            (members, pool), progress = migrations.state_to_2(folder, like, progress)
            return Groups((members,), pool, width), progress
        items = map(_item, range(size // width))
        groups = tuple(orbax_files.read_tree(folder, item, like.members) for item in items)
        pool = migrations.read_pool(folder, like.pool, progress) if progress["has_pool"] else None
        return Groups(groups, pool, width), progress

    def take_over(
        self, folder: Path, hp: Values, with_pool: bool
    ) -> tuple[Groups, dict[str, Any], int]:
        """Each member is the heir of a stored one, and so has new episodes."""
        from evosweep.engine import orbax_files

        progress = orbax_files.read_progress(folder)
        size, block = len(progress["members"]["fitness"]["values"]), progress["generation"]
        programs = self.programs_for(progress.get("width", size))
        like, like_pool = programs.abstract_state
        if with_pool and progress["has_pool"]:
            with _fitting("their replay buffer"):
                pool, steps = migrations.read_pool(folder, like_pool, progress), 0
            pool = programs.hand_over(pool) if programs.hand_over else pool
        else:
            pool, steps = programs.new_pool(self.plan.seed, block)
        new = self._new(programs, block, size, jax.tree.map(lambda x: x.repeat(size), hp), pool)

        inherit = jax.vmap(programs.learner.inherit, axis_name=LOCAL, axis_size=programs.width)
        wanted, groups = _used_of_first(inherit, like), []
        for index, own in enumerate(new):
            if migrations.is_format_1(progress):
                with _fitting("their state"):
                    leaves = by_path(self.restore(folder)[0].members[0])
            else:
                leaves = orbax_files.read_part(folder, _item(index), like, wanted)
            parents = from_paths(like, by_path(own) | leaves)
            groups.append(_placed(_on_host(inherit(*_typed_on_host((parents, own), like))), like))
        return Groups(tuple(groups), pool, programs.width), progress, steps

    def close(self) -> None:
        """Its arrays go with their last reference."""

    def _each_group(
        self,
        program: str,
        state: Groups,
        block: int,
        parent: np.ndarray,
        hp: Values,
        to_beat: float,
    ) -> tuple[Groups, list[Any]]:
        """Each group calls that one of its `Programs`, and passes the pool on."""
        width = self.width_for(len(parent))
        stays_in_group = (parent // width == np.arange(len(parent)) // width).all()
        if (len(parent), width) != (state.size, state.width) or not stays_in_group:
            state, parent = self._regrouped(state, block, parent, hp), np.arange(len(parent))
        programs, pool, groups, results = self.programs_for(width), state.pool, [], []
        for first, group in zip(range(0, state.size, width), state.members, strict=True):
            if programs.hand_over and len(state.members) > 1:
                pool = programs.hand_over(pool)
            rows = slice(first, first + width)
            given = (parent[rows] - first).astype(np.int32), _values(hp, rows), np.float32(to_beat)
            inputs = Inputs(self.plan.seed, block, *given, first, self._repeats(state, first))
            after, result = getattr(programs, program)(PopulationState(group, pool), inputs)
            # Waited for, since the devices' exchanges must come in order.
            group, pool = jax.block_until_ready(after)
            groups.append(group)
            results.append(result)
        return Groups(tuple(groups), pool, width), results

    def _repeats(self, state: Groups, first: int) -> int | None:
        """Of members that take turns, the first learns from all their steps as if it were alone."""
        if state.width > 1 or self.plan.population == 1 or not self.programs.learner.learn:
            return None
        return 1 if first else state.size

    def _new(
        self, programs: Programs, block: int, size: int, hp: Values, pool: Pool
    ) -> tuple[State, ...]:
        seed, width = self.plan.seed, programs.width
        return tuple(
            programs.init_members(seed, block, _values(hp, slice(x, x + width)), x, pool)
            for x in range(0, size, width)
        )

    def _regrouped(self, state: Groups, block: int, parent: np.ndarray, hp: Values) -> Groups:
        """Inheritance by way of the host. An heir keeps what a new member would have of its own."""
        size, programs = len(parent), self.programs_for(self.width_for(len(parent)))
        (like, like_pool), width, pool = programs.abstract_state, programs.width, state.pool
        if width != state.width:
            pool = _placed(_on_host(pool), like_pool)
        if programs.hand_over:
            pool = programs.hand_over(pool)

        members = take(_concatenated(_on_host(state.members)), parent)
        others = ~survivors(parent, state.size)
        if others.any():
            new = _concatenated(_on_host(self._new(programs, block, size, hp, pool)))
            inherit = jax.vmap(programs.learner.inherit, axis_name=LOCAL, axis_size=size)
            heirs = _on_host(inherit(*_typed_on_host((members, new), like)))
            members = _where(parent == NEW, new, _where(others, heirs, members))
        groups = (take(members, slice(x, x + width)) for x in range(0, size, width))
        return Groups(tuple(_placed(group, like) for group in groups), pool, width)


def _item(group: int) -> str:
    return f"members_{group}" if group else "members"


def _used_of_first(function: Callable[[Any, Any], Any], like: Any) -> set[str]:
    """The paths of those leaves of its first argument that the function reads."""
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), like)
    jaxpr = jax.make_jaxpr(function)(shapes, shapes).jaxpr
    used = {*map(id, jaxpr.outvars), *(id(x) for equation in jaxpr.eqns for x in equation.invars)}
    return {path for path, x in zip(by_path(like), jaxpr.invars, strict=False) if id(x) in used}


@contextlib.contextmanager
def _fitting(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError) as error:  # Orbax's, for other shapes or names
        raise IncompatibleCheckpoint(
            f"{what} has another form: {str(error).splitlines()[0]}"
        ) from None


def _values(hp: Values, rows: slice) -> dict[str, np.ndarray]:
    return {name: values[rows].astype(np.float32) for name, values in hp.items()}


def _of_all(groups: Sequence[Outcome]) -> Outcome:
    """The episodes that count are those that all groups have played."""
    groups = jax.device_get(groups)
    outcome: Outcome = _concatenated([group._replace(played=None) for group in groups])
    check_finished(outcome.episodes)
    played = min((group.played for group in groups if group.played is not None), default=None)
    return outcome._replace(episodes=jax.tree.map(lambda x: x[:, :played], outcome.episodes))


# Members on the host, where a random key is its plain numbers


def _on_host(tree: Any) -> Any:
    def fetched(x: Any) -> np.ndarray:
        x = jax.random.key_data(x) if is_key(jax.typeof(x)) else x
        is_here = not isinstance(x, jax.Array) or x.is_fully_addressable or x.is_fully_replicated
        return np.asarray(x if is_here else multihost_utils.process_allgather(x, tiled=True))

    return jax.tree.map(fetched, tree)


def _placed(tree: Any, like: Any) -> Any:
    def place(x: np.ndarray, like: Any) -> Any:
        return _typed(jax.make_array_from_callback(x.shape, like.sharding, x.__getitem__), like)

    return jax.tree.map(place, tree, like)


def _typed_on_host(trees: Sequence[Any], like: Any) -> list[Any]:
    return [jax.tree.map(_typed, _on_host(tree), like) for tree in trees]


def _typed(x: Any, like: Any) -> Any:
    return jax.random.wrap_key_data(x, dtype=like.dtype) if is_key(jax.typeof(like)) else x


def _concatenated(groups: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *groups)


def _where(rows: np.ndarray, chosen: Any, other: Any) -> Any:
    return jax.tree.map(lambda a, b: np.where(rows, a.T, b.T).T.astype(b.dtype), chosen, other)
