"""One module per scheduler, found by the config's `scheduler.name`.

A module defines `Config`, a subclass of `SchedulerConfig`, and
`build(config, space, population) -> Scheduler`, which raises `InputError` if they do not fit.
It passes `space` on to the `Scheduler`. The settings' defaults are in `conf/scheduler/NAME.yaml`.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from evosweep.core.settings import Hyperparameter, Settings


class SchedulerConfig(Settings):
    name: str

    searches: ClassVar[bool] = True
    """Whether the scheduler uses the config's `space`."""

    @classmethod
    def complete(cls, config: dict[str, Any]) -> dict[str, Any]:
        """Fills in what this scheduler knows of the whole config, before any of it is validated."""
        return config

    def for_learner(
        self, known: Mapping[str, Hyperparameter], fixed: Mapping[str, float]
    ) -> tuple[Self, list[str]]:
        """These settings for a learner's hyperparameters, some of them fixed, and any notes."""
        return self, []
