"""What every kind of space provides."""

import abc
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.errors import InputError
from evosweep.rl import distributions

Action = Any
"""An action in a network's units.

It is the index of an option (a vector of them for several choices), or a flat vector in [-1, 1], or
a pair of the two.
"""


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

    @property
    def bounded(self) -> bool:
        """Whether [-1, 1] reaches all of every continuous dimension."""
        return True

    @property
    def rounded(self) -> bool:
        """Whether a continuous dimension is rounded to whole numbers."""
        return False

    @abc.abstractmethod
    def assemble(self, indices: Any, vector: Any) -> Any:
        """The environment's action for a flat array of each sort, or `None` for one not needed."""

    @abc.abstractmethod
    def disassemble(self, action: Any) -> tuple[Any, Any, Any]:
        """The inverse of `assemble`, and the term that takes a log-probability to its units."""

    @abc.abstractmethod
    def by_part(self, features: jax.Array) -> Any:
        """Features in the structure of the observation that they came from."""

    @abc.abstractmethod
    def faults(self, name: str, as_action: bool) -> Iterator[str]:
        """Why the space cannot be taken as it is declared."""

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

    def to_env(self, action: Action) -> Any:
        """A network's action in the environment's units."""
        if not self.choices:
            return self.assemble(None, action)
        indices, vector = action if self.dimensions else (action, None)
        return self.assemble(jnp.ravel(indices), vector)

    def from_env(self, action: Any) -> tuple[Action, jax.Array]:
        """The inverse of `to_env`, and the term that takes a log-probability to those units."""
        indices, vector, term = self.disassemble(action)
        return self._action(indices[0] if len(self.choices) == 1 else indices, vector), term

    def distribution(
        self,
        outputs: jax.Array,
        legal: jax.Array | None,
        discrete: Callable[[jax.Array], Any],
        continuous: Callable[[jax.Array], Any],
    ) -> Any:
        """That of an action, from a network's outputs, of which the options' come first.

        Args:
            legal: Which options may be chosen.
            discrete: Makes the distribution of a choice from its options' outputs.
            continuous: Makes that of the continuous dimensions from theirs.
        """
        if not self.choices:
            return continuous(outputs)
        options = sum(self.choices)
        chosen = discrete(distributions.by_choice(outputs[..., :options], self.choices, legal))
        chosen = distributions.Independent(chosen) if len(self.choices) > 1 else chosen
        if not self.dimensions:
            return chosen
        return distributions.Mixed(chosen, continuous(outputs[..., options:]))

    def random_action(self, key: jax.Array, legal: jax.Array | None = None) -> Action:
        """A uniformly random action, among those that are legal."""
        if legal is None and len(self.choices) == 1 and not self.dimensions:
            return jax.random.randint(key, (), 0, self.choices[0])
        outputs = jnp.zeros(self.outputs)
        uniform = distributions.Categorical, distributions.Uniform
        return self.distribution(outputs, legal, *uniform).sample(key)

    def _action(self, indices: Any, vector: Any) -> Action:
        if self.choices and self.dimensions:
            return indices, vector
        return indices if self.choices else vector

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

    @property
    def members(self) -> str:
        """What lies in the space, for a message."""
        return str(self.space)

    def by_part(self, features: jax.Array) -> Any:
        one_hot = self.feature_size != math.prod(self.shape)
        return features if one_hot else features.reshape(self.shape)

    def arrays(self, name: str) -> dict[str, "ArrayKind"]:
        return {name: self}

    def flatten(self, name: str, value: Any) -> dict[str, Any]:
        if isinstance(value, Mapping):
            raise InputError(f"{name}: expected an array for {self.space}, got a dictionary.")
        return {name: value}

    def unflatten(self, arrays: Iterator[Any]) -> Any:
        return next(arrays)
