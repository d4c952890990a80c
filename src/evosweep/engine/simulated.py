"""A compiled population whose environment steps are taken by simulators outside JAX."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from evosweep.core.keys import Purpose
from evosweep.core.learner import Episodes, Metric
from evosweep.core.plan import Plan
from evosweep.engine.compiled import CompiledPopulation, Groups
from evosweep.engine.population import Outcome, Values, Weights
from evosweep.engine.programs import Programs
from evosweep.simulators import Beginning
from evosweep.simulators.cache import Usage
from evosweep.simulators.requests import Position
from evosweep.simulators.simulator import Simulator, checking

logger = logging.getLogger(__name__)


class SimulatedPopulation(CompiledPopulation):
    """It adds the simulators' upkeep: their failures, their idle instances and their end.

    Args:
        simulators: That of training, and then any other that members are scored on.
    """

    def __init__(
        self,
        plan: Plan,
        programs_for: Callable[[int], Programs],
        width_for: Callable[[int], int],
        simulators: Sequence[Simulator],
    ) -> None:
        super().__init__(plan, programs_for, width_for)
        self.simulators = simulators
        self._instances, self._unrecorded = 0, set[str]()
        self._beginnings: Sequence[Sequence[Any]] = ()  # each simulator's, from a checkpoint

    @property
    def description(self) -> Mapping[str, Any]:
        return {**super().description, "simulated": True}

    def initialize(
        self, restored: Groups | None, generation: int, size: int, hp: Values
    ) -> tuple[Groups, int]:
        with checking(self.simulators):
            result = jax.block_until_ready(super().initialize(restored, generation, size, hp))
        for simulator in self.simulators:
            simulator.release(only_idle=False)  # the episodes that filled the replay buffer
        return result[0], result[1]

    def repeats_itself(self, restored: Groups | None) -> bool:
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
        state: Groups,
        generation: int,
        parent: np.ndarray,
        hp: Values,
        to_beat: float,
        blocks: range | None = None,
    ) -> tuple[Groups, Outcome]:
        with checking(self.simulators):
            state, outcome = super().advance(state, generation, parent, hp, to_beat, blocks)
        return state, outcome if blocks else self._after_upkeep(state, outcome)

    def train(
        self, state: Groups, block: int, parent: np.ndarray, hp: Values
    ) -> tuple[Groups, dict[str, Metric]]:
        with checking(self.simulators):
            return super().train(state, block, parent, hp)

    def assess(self, state: Groups, generation: int, episodes: int, to_beat: float) -> Outcome:
        with checking(self.simulators):
            outcome = super().assess(state, generation, episodes, to_beat)
        return self._after_upkeep(state, outcome)

    def _after_upkeep(self, state: Groups, outcome: Outcome) -> Outcome:
        usages = [usage for each in self.simulators for usage in each.release(only_idle=True)]
        self._report(usages)
        names = [np.reshape(np.asarray(at.earlier), (at.seed.size, -1)) for at in _positions(state)]
        for simulator in self.simulators:
            simulator.history.keep_only(name for each in names for name in each)
        return outcome._replace(simulator_seconds=sum(usage.seconds for usage in usages))

    def score(self, weights: Weights, episodes: int, purpose: Purpose, index: int) -> Episodes:
        with checking(self.simulators):
            return super().score(weights, episodes, purpose, index)

    def save(self, folder: Path, state: Groups, progress: Mapping[str, Any]) -> None:
        trained_on = self.simulators[0]
        own = {
            "history": trained_on.history.to_json(),
            "beginnings": [simulator.beginnings() for simulator in self.simulators],
        }
        super().save(folder, state, {**progress, **own})

    def restore(self, folder: Path) -> tuple[Groups, dict[str, Any]]:
        state, progress = super().restore(folder)
        self.simulators[0].history.load(progress["history"])
        self._beginnings = progress["beginnings"]
        return state, progress

    def take_over(
        self, folder: Path, hp: Values, with_pool: bool
    ) -> tuple[Groups, dict[str, Any], int]:
        with checking(self.simulators):
            taken = super().take_over(folder, hp, with_pool)
            jax.block_until_ready(taken[0])
        for simulator in self.simulators:
            simulator.release(only_idle=False)
        return taken

    def close(self) -> None:
        for simulator in self.simulators:
            simulator.close()

    def _report(self, usages: Sequence[Usage]) -> None:
        instances = sum(usage.instances for usage in usages)
        if instances > 1.5 * self._instances:
            self._instances, memory = instances, sum(usage.memory for usage in usages) / 2**30
            place = self.simulators[0].pool.place
            logger.info(
                "%d instance(s) of the simulator run in %s, with %.2f GB.", instances, place, memory
            )
        new = sorted(set().union(*(usage.unrecorded for usage in usages)) - self._unrecorded)
        if new:
            self._unrecorded.update(new)
            logger.warning(
                "The simulator's info also has %s, which a random policy did not meet. To record "
                "or use that, name it in env.metrics.",
                ", ".join(new),
            )


def _positions(state: Groups) -> list[Position]:
    nodes = jax.tree.leaves(state.members, is_leaf=lambda node: isinstance(node, Position))
    return [node for node in nodes if isinstance(node, Position)]


def _as_rows(at: Position) -> Position:
    """In NumPy, with one leading axis."""
    rows: Position = jax.tree.map(
        lambda x: np.asarray(x).reshape(at.seed.size, *x.shape[at.seed.ndim :]), at
    )
    return rows
