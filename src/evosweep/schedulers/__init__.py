"""One module per scheduler, found by the config's `scheduler.name`.

A module defines `Config`, a subclass of `SchedulerConfig`, and
`build(config, space, population) -> Scheduler`, which raises `InputError` if they do not fit.
"""

from typing import Any, ClassVar

import numpy as np

from evosweep.core.scheduler import SchedulerState
from evosweep.core.settings import Settings
from evosweep.core.space import Space


class SchedulerConfig(Settings):
    name: str

    searches: ClassVar[bool] = True
    """Whether the scheduler uses the config's `space`."""

    @classmethod
    def complete(cls, config: dict[str, Any]) -> dict[str, Any]:
        """Fills in what this scheduler knows of the whole config, before any of it is validated."""
        return config


def draw_uniformly(
    space: Space, rng: np.random.Generator, population: int
) -> tuple[SchedulerState, np.ndarray]:
    """The `init` of a scheduler without state. With one seed, all start from the same points."""
    return {}, rng.uniform(size=(population, len(space)))
