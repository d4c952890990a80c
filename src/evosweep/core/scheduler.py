"""The scheduler protocol. Schedulers run on the host, in NumPy, and never see learner state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evosweep.core.space import Space

SchedulerState = dict[str, np.ndarray]
"""Arrays whose shapes and dtypes never change. They are saved in checkpoints."""


class Decision(NamedTuple):
    """What each member starts the next generation with. A survivor names itself twice."""

    parent: np.ndarray  # [members], whose learner state it takes
    hp_parent: np.ndarray  # [members], whose hyperparameters its own come from
    points: np.ndarray  # [members, dimensions], in the unit cube


def survive(points: np.ndarray) -> Decision:
    """The decision in which every member keeps its own state."""
    return Decision(np.arange(len(points)), np.arange(len(points)), points.copy())


def no_op(
    rng: np.random.Generator,
    state: SchedulerState,
    points: np.ndarray,
    fitness: np.ndarray,
    generation: int,
) -> tuple[SchedulerState, Decision]:
    """The update that changes nothing."""
    return state, survive(points)


Update = Callable[
    [np.random.Generator, SchedulerState, np.ndarray, np.ndarray, int],
    tuple[SchedulerState, Decision],
]


@dataclass(frozen=True)
class Scheduler:
    """Decides who inherits from whom, with which hyperparameters.

    Attributes:
        space: What the points mean. Hyperparameters outside it keep their configured value.
        init: `(rng, members) -> state, points`.
        update: `(rng, state, points, fitness, generation) -> state, Decision`, called after
            `generation` (from 1) was scored. At least one fitness is finite.
        warm_up: Called in place of `update` after a warm-up generation. Nobody may inherit.
    """

    space: Space
    init: Callable[[np.random.Generator, int], tuple[SchedulerState, np.ndarray]]
    update: Update
    warm_up: Update = no_op
