"""A compiled population whose environment steps are taken by simulators outside JAX."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh

from evosweep.core.env import Env
from evosweep.core.keys import Purpose
from evosweep.core.learner import Episodes, Learner
from evosweep.core.plan import Plan
from evosweep.core.trees import by_path, from_paths
from evosweep.engine.compiled import CompiledPopulation
from evosweep.engine.generation import PopulationState
from evosweep.engine.population import DamagedCheckpoint, Outcome, Values, Weights
from evosweep.simulators import WRAPPER, Beginning
from evosweep.simulators.cache import Usage
from evosweep.simulators.requests import Position
from evosweep.simulators.simulator import Simulator, simulators_of

logger = logging.getLogger(__name__)

_Env = TypeVar("_Env", bound=Env)
_GUESSED_LIMIT = 1000


class SimulatedPopulation(CompiledPopulation):
    """It adds the simulators' upkeep: their failures, their idle instances and their end.

    Args:
        simulators: That of training, and then any other that members are scored on.
    """

    _smallest_block = 16  # since each call of a simulator has a cost, whatever its batch

    def __init__(
        self,
        learner: Learner,
        plan: Plan,
        mesh: Mesh,
        searchable: Iterable[str],
        team_size: int,
        simulators: Sequence[Simulator],
    ) -> None:
        super().__init__(learner, plan, mesh, searchable, team_size)
        self.simulators = simulators
        self._instances, self._unrecorded = 0, set[str]()
        self._beginnings: Sequence[Sequence[Any]] = ()  # each simulator's, from a checkpoint
        # On the whole mesh, every device would play every episode of a single policy.
        self._scoring_mesh = Mesh(mesh.devices[:1], mesh.axis_names)

    @property
    def description(self) -> Mapping[str, Any]:
        return {**super().description, "simulated": True}

    def initialize(
        self, restored: PopulationState | None, generation: int, hp: Values
    ) -> tuple[PopulationState, int]:
        with self._checked():
            result = jax.block_until_ready(super().initialize(restored, generation, hp))
        for simulator in self.simulators:
            simulator.release(only_idle=False)  # the episodes that filled the replay buffer
        return result[0], result[1]

    def repeats_itself(self, restored: PopulationState | None) -> bool:
        trained_on = self.simulators[0]
        if not all(simulator.description.forgets for simulator in self.simulators):
            return False
        if restored is None:
            return True
        for simulator, beginnings in zip(self.simulators, self._beginnings, strict=False):
            if not all(simulator.begins_as(Beginning(*each)) for each in beginnings):
                return False
        return all(trained_on.can_rejoin(_as_rows(at)) for at in _positions(restored))

    def advance(
        self,
        state: PopulationState,
        generation: int,
        parent: np.ndarray,
        hp: Values,
        to_beat: float,
        in_teams: bool = False,
    ) -> tuple[PopulationState, Outcome]:
        with self._checked():
            state, outcome = super().advance(state, generation, parent, hp, to_beat, in_teams)
            jax.block_until_ready(state)
        usages = [usage for each in self.simulators for usage in each.release(only_idle=True)]
        self._report(usages)
        names = [np.reshape(np.asarray(at.earlier), (at.seed.size, -1)) for at in _positions(state)]
        for simulator in self.simulators:
            simulator.history.keep_only(name for each in names for name in each)
        return state, outcome._replace(simulator_seconds=sum(usage.seconds for usage in usages))

    def score(self, weights: Weights, episodes: int, purpose: Purpose, index: int) -> Episodes:
        with self._checked():
            return super().score(weights, episodes, purpose, index)

    def save(self, folder: Path, state: PopulationState, progress: Mapping[str, Any]) -> None:
        trained_on = self.simulators[0]
        own = {
            "history": trained_on.history.to_json(),
            "guesses": trained_on.guesses,
            "beginnings": [simulator.beginnings() for simulator in self.simulators],
        }
        super().save(folder, state, {**progress, **own})

    def restore(self, folder: Path) -> tuple[PopulationState, dict[str, Any]]:
        state, progress = super().restore(folder)
        self.simulators[0].history.load(progress.get("history", ()))
        self._beginnings = progress.get("beginnings", ())
        return state, progress

    def close(self) -> None:
        for simulator in self.simulators:
            simulator.close()

    def _read_members(
        self, folder: Path, progress: Mapping[str, Any], like: dict[str, Any]
    ) -> dict[str, Any]:
        """A checkpoint without a history has a row for each action up to the time limit."""
        from evosweep.engine import orbax_files

        if "history" in progress:
            return super()._read_members(folder, progress, like)
        history, members = self.simulators[0].history, self.abstract_state.members
        names = from_paths(members, {name: name for name in by_path(members)})
        positions, stored = _positions(PopulationState(names, None)), dict(like)
        for at in positions:
            shape, new = orbax_files.read_shape(folder, "members", at.actions), like[at.actions]
            stored[at.actions] = jax.ShapeDtypeStruct(shape, new.dtype, sharding=new.sharding)
            del stored[at.earlier], stored[at.earned]
        leaves = super()._read_members(folder, progress, stored)
        for at in positions:
            lengths, actions = np.ravel(leaves[at.length]), np.asarray(leaves[at.actions])
            each = zip(actions.reshape(len(lengths), *actions.shape[-2:]), lengths, strict=True)
            earlier, latest = zip(*(history.split(x[:length]) for x, length in each), strict=True)
            unknown = np.full(len(lengths), np.nan, np.float32)
            for name, rows in {at.earlier: earlier, at.actions: latest, at.earned: unknown}.items():
                leaves[name] = jax.device_put(
                    np.reshape(rows, like[name].shape), like[name].sharding
                )
        return leaves

    @contextlib.contextmanager
    def _checked(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for simulator in self.simulators:
                stack.enter_context(simulator.checked())
            yield

    def _report(self, usages: Sequence[Usage]) -> None:
        instances = sum(usage.instances for usage in usages)
        if instances > 1.5 * self._instances:
            self._instances, memory = instances, sum(usage.memory for usage in usages) / 2**30
            place = self.simulators[0].pool.place
            logger.info(
                "%d instance(s) of the simulator run in %s, with %.2f GB.", instances, place, memory
            )
        if new := sorted(set().union(*(usage.unrecorded for usage in usages)) - self._unrecorded):
            self._unrecorded.update(new)
            logger.warning(
                "The simulator's info also has %s, which a random policy did not meet. To record "
                "or use that, name it in env.metrics.",
                ", ".join(new),
            )


def as_it_began(task: _Env, has_max_steps: bool, checkpoints: Path) -> _Env:
    """A run that evosweep 0.2 began keeps the time limit and the networks that it had."""
    if not _began_with_guesses(checkpoints):
        return task
    for simulator in simulators_of(task):
        simulator.guesses = True
        if not has_max_steps and (simulator.description.limit or ("",))[0] != WRAPPER:
            simulator.max_steps = _GUESSED_LIMIT
            logger.warning("This run began with episodes cut at 1,000 steps, and goes on so.")

    def as_then(env: Any) -> Any:
        limit = env.simulator.max_steps
        return dataclasses.replace(env, max_steps=limit, open_ended=False, images={})

    if scored_on := getattr(task, "scored_on", None):
        task = dataclasses.replace(task, scored_on=as_then(scored_on))  # type: ignore[call-arg]
    return as_then(task)


def _began_with_guesses(checkpoints: Path) -> bool:
    for folder in checkpoints.glob("[0-9]*"):
        from evosweep.engine import orbax_files

        with contextlib.suppress(DamagedCheckpoint, OSError):  # which restoring it will report
            if folder.name.isdecimal():
                return bool(orbax_files.read_progress(folder).get("guesses", True))
    return False


def _positions(state: PopulationState) -> list[Position]:
    nodes = jax.tree.leaves(state.members, is_leaf=lambda node: isinstance(node, Position))
    return [node for node in nodes if isinstance(node, Position)]


def _as_rows(at: Position) -> Position:
    """In NumPy, with one leading axis."""
    return Position(*(np.asarray(x).reshape(at.seed.size, *x.shape[at.seed.ndim :]) for x in at))
