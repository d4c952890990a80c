"""A compiled population whose environment steps are taken by simulators outside JAX."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from evosweep.core.keys import Purpose
from evosweep.core.learner import Episodes, Learner
from evosweep.core.plan import Plan
from evosweep.engine.compiled import CompiledPopulation
from evosweep.engine.generation import PopulationState
from evosweep.engine.population import Outcome, Values, Weights
from evosweep.simulators.bank import Usage
from evosweep.simulators.requests import Position
from evosweep.simulators.simulator import Simulator

logger = logging.getLogger(__name__)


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

    def repeats_itself(self, restored: PopulationState) -> bool:
        def is_position(node: Any) -> bool:
            return isinstance(node, Position)

        def rejoins(at: Position) -> bool:
            rows = (np.reshape(x, (at.seed.size, *x.shape[at.seed.ndim :])) for x in at)
            return self.simulators[0].can_rejoin(Position(*rows))

        positions = filter(is_position, jax.tree.leaves(restored.members, is_leaf=is_position))
        replay = all(simulator.replays for simulator in self.simulators)
        return replay and all(map(rejoins, jax.device_get(list(positions))))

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
        return state, outcome._replace(simulator_seconds=sum(usage.seconds for usage in usages))

    def score(self, weights: Weights, episodes: int, purpose: Purpose, index: int) -> Episodes:
        with self._checked():
            return super().score(weights, episodes, purpose, index)

    def close(self) -> None:
        for simulator in self.simulators:
            simulator.close()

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
            workers = sum(simulator.pool.count for simulator in self.simulators)
            place = f"{workers} worker(s), which take" if workers else "this process, which takes"
            logger.info(
                "%d instance(s) of the simulator run in %s %.2f GB.", instances, place, memory
            )
        if new := sorted(set().union(*(usage.unrecorded for usage in usages)) - self._unrecorded):
            self._unrecorded.update(new)
            logger.warning(
                "The simulator's info also has %s, which a random policy did not meet. To record "
                "or use that, name it in env.metrics.",
                ", ".join(new),
            )
