"""The search space: a map between the unit cube, where schedulers work, and natural units."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from evosweep.core.settings import Number, Settings, Whole


class Interval(Settings):
    """All values from `low` to `high`. `one_minus_log` is logarithmic in 1 - x, for discounts."""

    low: Number
    high: Number
    scale: Literal["linear", "log", "one_minus_log"] = "linear"

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low:g}) must be less than high ({self.high:g})")
        if self.scale == "log" and self.low <= 0 <= self.high:
            raise ValueError(f"a log scale cannot reach zero, but low is {self.low:g}")
        if self.scale == "one_minus_log" and self.high >= 1:
            raise ValueError(f"a one_minus_log scale cannot reach 1, but high is {self.high:g}")
        return self

    @property
    def extremes(self) -> tuple[float, float]:
        return self.low, self.high

    def decode(self, unit: ArrayLike) -> np.ndarray:
        unit = np.asarray(unit)
        start, stop = self._warp(np.array(self.extremes))
        value = np.clip(self._unwarp(start + unit * (stop - start)), self.low, self.high)
        # Rounding must not leave a value that was clipped to a bound beside that bound.
        return np.select([unit <= 0, unit >= 1], [self.low, self.high], value)

    def encode(self, value: ArrayLike) -> np.ndarray:
        """The inverse of `decode`. Values outside the interval go to the nearest bound."""
        start, stop = self._warp(np.array(self.extremes))
        return (self._warp(np.clip(value, self.low, self.high)) - start) / (stop - start)

    def perturb(self, unit: ArrayLike, factor: ArrayLike) -> np.ndarray:
        """Multiplies the value, or its distance from 1 on a `one_minus_log` scale."""
        value, factor = self.decode(unit), np.asarray(factor)
        if self.scale == "one_minus_log":
            return self.encode(1 - (1 - value) * factor)
        return self.encode(value * factor)

    def _warp(self, value: np.ndarray) -> np.ndarray:
        if self.scale == "one_minus_log":
            return np.log1p(-value)
        return np.log(np.abs(value)) if self.scale == "log" else value

    def _unwarp(self, warped: np.ndarray) -> np.ndarray:
        if self.scale == "one_minus_log":
            return -np.expm1(warped)
        return np.sign(self.low) * np.exp(warped) if self.scale == "log" else warped


class SignedInterval(Interval):
    """A linear interval that holds zero, which no factor would ever take a value across."""

    def perturb(self, unit: ArrayLike, factor: ArrayLike) -> np.ndarray:
        """Moves by as much as the factor would move a value of half the interval's width."""
        return np.clip(np.asarray(unit) + (np.asarray(factor) - 1) / 2, 0, 1)


class WholeInterval(Interval):
    """The whole numbers from `low` to `high`. Each owns what lies within a half of it."""

    low: Whole
    high: Whole

    def decode(self, unit: ArrayLike) -> np.ndarray:
        return np.rint(self._widened().decode(unit)).clip(self.low, self.high).astype(np.int64)

    def encode(self, value: ArrayLike) -> np.ndarray:
        return self._widened().encode(np.clip(value, self.low, self.high))

    def perturb(self, unit: ArrayLike, factor: ArrayLike) -> np.ndarray:
        """Moves by at least 1, since rounding would hold a small number where it is."""
        value, change = self.decode(unit), np.asarray(factor) - 1
        return self.encode(value + np.sign(change) * np.rint(np.abs(value * change)).clip(min=1))

    def _widened(self) -> Interval:
        return Interval(low=self.low - 0.5, high=self.high + 0.5, scale=self.scale)


class Choices(Settings):
    """A list of values. Each owns an equal stretch of the unit interval, in the order given."""

    choices: Annotated[tuple[Number, ...], Field(min_length=1)]

    @property
    def extremes(self) -> tuple[float, float]:
        return min(self.choices), max(self.choices)

    def decode(self, unit: ArrayLike) -> np.ndarray:
        return np.asarray(self.choices)[self._index(unit)]

    def encode(self, value: ArrayLike) -> np.ndarray:
        """The middle of the stretch of the nearest choice."""
        index = np.abs(np.subtract.outer(value, self.choices)).argmin(axis=-1)
        return (index + 0.5) / len(self.choices)

    def perturb(self, unit: ArrayLike, factor: ArrayLike) -> np.ndarray:
        """Moves to the next choice for a factor above 1, and to the one before for one below.

        At either end of the list it moves to the only neighbour.
        """
        last = len(self.choices) - 1
        index, move = self._index(unit), np.sign(np.asarray(factor) - 1)
        move = np.where((index + move < 0) | (index + move > last), -move, move)
        return (np.clip(index + move, 0, last) + 0.5) / len(self.choices)

    def _index(self, unit: ArrayLike) -> np.ndarray:
        index = (np.asarray(unit) * len(self.choices)).astype(int)
        return np.minimum(index, len(self.choices) - 1)


class WholeChoices(Choices):
    choices: Annotated[tuple[Whole, ...], Field(min_length=1)]


class Labels(Choices):
    """Choices that are no numbers: texts, or true and false."""

    choices: Annotated[tuple[Any, ...], Field(min_length=1)]

    @property
    def extremes(self) -> tuple[Any, Any]:
        return self.choices[0], self.choices[-1]

    def encode(self, value: ArrayLike) -> np.ndarray:
        """The middle of each choice's stretch, and NaN for anything else."""
        places = {x: (self.choices.index(x) + 0.5) / len(self.choices) for x in self.choices}
        return np.vectorize(lambda x: places.get(x, np.nan), otypes=[float])(value)


Dimension = Interval | Choices
Space = Mapping[str, Dimension]
"""Column i of a `[members, len(space)]` array of points belongs to the i-th name."""


def dimension(fields: Mapping[str, object]) -> Dimension:
    """Reads one entry of the config's `space`."""
    choices = fields.get("choices")
    if isinstance(choices, list | tuple) and all(map(is_label, choices)):
        return Labels.model_validate(fields)
    return (Choices if "choices" in fields else Interval).model_validate(fields)


def is_label(value: object) -> bool:
    return isinstance(value, str | bool | np.bool_)


def choices_for(kind: type) -> type[Choices]:
    """The class whose values are of a hyperparameter's kind."""
    return {float: Choices, int: WholeChoices}.get(kind, Labels)


def decode(space: Space, points: np.ndarray) -> dict[str, np.ndarray]:
    """Each searched hyperparameter's value per member, in natural units."""
    return {name: dim.decode(points[:, i]) for i, (name, dim) in enumerate(space.items())}


def perturb(space: Space, points: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Perturbs every entry of `points` by its own factor, within the bounds."""
    moved = points.copy()
    for i, dim in enumerate(space.values()):
        moved[:, i] = dim.perturb(points[:, i], factors[:, i])
    return moved
