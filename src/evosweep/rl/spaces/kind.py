"""What every kind of space provides."""

import abc
import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import jax
import numpy as np

from evosweep.core.errors import InputError

Action = Any
"""An action in a network's units: the index of a choice, or a flat vector in [-1, 1]."""


class Kind(abc.ABC):
    """A space as a network sees it.

    As an observation, a value becomes one float32 array of features. As an action, it is made of
    discrete choices and continuous dimensions, and learners know no more of it than that.
    """

    name: ClassVar[str]  # in descriptions

    @property
    @abc.abstractmethod
    def feature_shape(self) -> tuple[int, ...]:
        """Grids (height, width, channels) keep their shape. Everything else is flat."""

    @abc.abstractmethod
    def features(self, obs: Any) -> jax.Array:
        """One observation as a network's input."""

    @property
    def choices(self) -> tuple[int, ...]:
        """The number of options of each discrete choice."""
        return ()

    @property
    def dimensions(self) -> int:
        """The number of continuous dimensions."""
        return 0

    @abc.abstractmethod
    def to_env(self, action: Action) -> Any:
        """A network's action in the environment's units."""

    @abc.abstractmethod
    def from_env(self, action: Any) -> tuple[Action, jax.Array]:
        """The inverse of `to_env`, and the term that takes a log-probability to those units."""

    @abc.abstractmethod
    def contains(self, value: Any) -> jax.Array:
        """Whether one value, in the environment's units, lies in the space."""

    @abc.abstractmethod
    def arrays(self, name: str) -> dict[str, "ArrayKind"]:
        """The arrays of a value, in order: `obs` alone, or such as `obs.position`."""

    @abc.abstractmethod
    def flatten(self, name: str, value: Any) -> dict[str, Any]:
        """A value's `arrays`. Raises `InputError` if it has another structure."""

    @abc.abstractmethod
    def unflatten(self, arrays: Iterator[Any]) -> Any:
        """The value that is made of these `arrays`."""

    @abc.abstractmethod
    def describe(self, as_action: bool) -> dict[str, Any]:
        """The space as JSON. Of an observation, only what its features depend on."""

    @property
    def feature_size(self) -> int:
        return math.prod(self.feature_shape)

    @property
    def outputs(self) -> int:
        """A network has one output for each option and each dimension."""
        return sum(self.choices) + self.dimensions

    def random_action(self, key: jax.Array) -> Action:
        """A uniformly random action."""
        if self.choices:
            return jax.random.randint(key, (), 0, self.choices[0])
        return jax.random.uniform(key, (self.dimensions,), minval=-1, maxval=1)

    def split_features(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of flattened features that belong to each of the `arrays` of `obs`."""
        arrays = self.arrays("obs")
        ends = np.cumsum([kind.feature_size for kind in arrays.values()])
        return dict(zip(arrays, np.split(rows, ends[:-1], axis=-1), strict=True))


class ArrayKind(Kind):
    """A space whose values are single arrays."""

    def __init__(self, space: Any) -> None:
        self.space = space
        self.shape: tuple[int, ...] = space.shape

    @abc.abstractmethod
    def nearest(self, features: np.ndarray) -> np.ndarray:
        """For each row of flat features, the observation that comes closest to having them."""

    @classmethod
    @abc.abstractmethod
    def read(cls, description: Mapping[str, Any]) -> Any:
        """The space that `describe` described."""

    def arrays(self, name: str) -> dict[str, "ArrayKind"]:
        return {name: self}

    def flatten(self, name: str, value: Any) -> dict[str, Any]:
        if isinstance(value, Mapping):
            raise InputError(f"{name}: expected an array for {self.space}, got a dictionary.")
        return {name: value}

    def unflatten(self, arrays: Iterator[Any]) -> Any:
        return next(arrays)
