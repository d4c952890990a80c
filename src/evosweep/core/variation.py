"""The keys that vary a task's own parameters, such as a mass or the width of a gap.

A parameter's value in an episode is the member's own (`space.env`), is drawn (`randomize`), or
depends on the member's level in a curriculum. Scoring knows nothing of members.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from evosweep.core.nested import flatten, merged, unflatten
from evosweep.core.settings import Number, Settings

PARAMETER = "env."
"""Begins the name of a hyperparameter that is a parameter of the training task."""

LEVEL = "curriculum."
"""Begins the name under which a member is told its level, from 0 for easy to 1 for hard."""

Parameters = Mapping[str, Any]
"""A number for each dotted name. One that is an `int` in the task itself stays whole."""

OWN_VALUES: Parameters = {}
"""Those of an episode in which none differs from the task itself."""

Share = Annotated[Number, Field(gt=0, le=1)]


class Range(Settings):
    """The values that episodes draw from. A single number is a range too."""

    low: Number
    high: Number
    scale: Literal["linear", "log"] = "linear"

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, given: Any) -> Any:
        return {"low": given, "high": given} if isinstance(given, int | float) else given

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low:g}) must be less than high ({self.high:g})")
        if self.scale == "log" and self.low <= 0:
            raise ValueError(f"a log scale needs positive bounds, but low is {self.low:g}")
        return self


class Curriculum(Settings):
    """Attributes:
    hard: By default what the task itself has, as a value or as a range under `randomize`.
    until: The share of the run after which it is hard, if there is no `threshold`.
    threshold: A member whose training reaches this in a generation goes up by `step`.
    metric: What has to reach it, if not the run's fitness.
    """

    easy: Range
    hard: Range | None = None
    until: Share = 0.5
    threshold: Number | None = None
    metric: Annotated[str, Field(pattern=r"^-?[^-]")] | None = None
    step: Share = 0.1

    @property
    def is_scheduled(self) -> bool:
        return self.threshold is None

    @model_validator(mode="after")
    def _check_one_pace(self) -> Self:
        for name in ("metric", "step") if self.is_scheduled else ("until",):
            if getattr(self, name) != type(self).model_fields[name].default:
                needs = "needs a threshold" if self.is_scheduled else "is for one with no threshold"
                raise ValueError(f"{name} {needs}")
        return self


def parameters_in(hyperparameters: Iterable[str]) -> list[str]:
    """The names of the task's parameters among these."""
    return [name.removeprefix(PARAMETER) for name in hyperparameters if name.startswith(PARAMETER)]


def parameters_among(arguments: Mapping[str, Any]) -> dict[str, float]:
    """Those that are plain numbers, at any depth."""
    numbers = {k: x for k, x in flatten(arguments).items() if isinstance(x, int | float)}
    return {name: x for name, x in numbers.items() if not isinstance(x, bool)}


def changed_arguments(arguments: Mapping[str, Any], values: Parameters) -> dict[str, Any]:
    """The arguments that hold these parameters, each whole and with the new values."""
    return {name: merged(arguments[name], x) for name, x in unflatten(values).items()}
