"""What a space means to a network, whatever its kind: features in, and choices or a vector out.

Dictionaries and tuples are here too, since they only combine other kinds. `spaces` has the arrays.
"""

import abc
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.env import MASK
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

    def split_features(self, rows: Any) -> dict[str, Any]:
        """The columns of flattened features that belong to each of the `arrays` of `obs`."""
        arrays = self.arrays("obs")
        ends = np.cumsum([kind.feature_size for kind in arrays.values()])
        split: Any = jnp.split if isinstance(rows, jax.Array) else np.split
        return dict(zip(arrays, split(rows, ends[:-1], axis=-1), strict=True))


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


class DictKind(Kind):
    """Its parts are in the order of their names."""

    name = "dict"

    def __init__(self, parts: Mapping[Any, Kind]) -> None:
        self.parts = parts

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return (sum(part.feature_size for part in self.parts.values()),)

    def features(self, obs: Any) -> jax.Array:
        each = [part.features(obs[key]).ravel() for key, part in self.parts.items()]
        return jnp.concatenate(each)

    def columns(self, key: Any) -> slice:
        """Where a part lies among the features."""
        before = list(self.parts.values())[: list(self.parts).index(key)]
        first = sum(part.feature_size for part in before)
        return slice(first, first + self.parts[key].feature_size)

    def by_part(self, features: jax.Array) -> Any:
        return self._join(
            {key: part.by_part(features[self.columns(key)]) for key, part in self.parts.items()}
        )

    @property
    def choices(self) -> tuple[int, ...]:
        return tuple(count for part in self.parts.values() for count in part.choices)

    @property
    def dimensions(self) -> int:
        return sum(part.dimensions for part in self.parts.values())

    @property
    def bounded(self) -> bool:
        return all(part.bounded for part in self.parts.values())

    @property
    def rounded(self) -> bool:
        return any(part.rounded for part in self.parts.values())

    def contains(self, value: Any) -> jax.Array:
        return jnp.array([part.contains(value[key]) for key, part in self.parts.items()]).all()

    def assemble(self, indices: Any, vector: Any) -> Any:
        action, i, j = {}, 0, 0
        for key, part in self.parts.items():
            own_indices = indices[i : i + len(part.choices)] if part.choices else None
            own_vector = vector[j : j + part.dimensions] if part.dimensions else None
            action[key] = part.assemble(own_indices, own_vector)
            i, j = i + len(part.choices), j + part.dimensions
        return self._join(action)

    def disassemble(self, action: Any) -> tuple[Any, Any, Any]:
        each = [part.disassemble(action[key]) for key, part in self.parts.items()]
        indices, vectors, terms = zip(*each, strict=True)
        return _concatenated(indices), _concatenated(vectors), sum(terms)

    def arrays(self, name: str) -> dict[str, ArrayKind]:
        nested = (part.arrays(f"{name}.{key}") for key, part in self.parts.items())
        return {path: kind for arrays in nested for path, kind in arrays.items()}

    def flatten(self, name: str, value: Any) -> dict[str, Any]:
        self._check_structure(name, value)
        nested = (part.flatten(f"{name}.{key}", value[key]) for key, part in self.parts.items())
        return {path: array for arrays in nested for path, array in arrays.items()}

    def unflatten(self, arrays: Iterator[Any]) -> Any:
        return self._join({key: part.unflatten(arrays) for key, part in self.parts.items()})

    def faults(self, name: str, as_action: bool) -> Iterator[str]:
        for key, part in self.parts.items():
            yield from part.faults(f"{name}[{key!r}]", as_action)

    def describe(self, as_action: bool) -> dict[str, Any]:
        parts = {key: part.describe(as_action) for key, part in self.parts.items()}
        return {"type": self.name, "parts": self._join(parts)}

    def _join(self, parts: dict[Any, Any]) -> Any:
        return parts

    def _check_structure(self, name: str, value: Any) -> None:
        if not isinstance(value, Mapping) or self.parts.keys() - value.keys():
            raise InputError(f"{name}: expected a dictionary with the keys {list(self.parts)}.")


class TupleKind(DictKind):
    """Its parts are named by their positions."""

    name = "tuple"

    def _join(self, parts: dict[Any, Any]) -> Any:
        return tuple(parts.values())

    def _check_structure(self, name: str, value: Any) -> None:
        if not isinstance(value, tuple | list) or len(value) != len(self.parts):
            raise InputError(f"{name}: expected a tuple of {len(self.parts)} parts.")


def _concatenated(arrays: tuple[Any, ...]) -> jax.Array | None:
    present = [array for array in arrays if array is not None]
    return jnp.concatenate(present) if present else None


# The part `action_mask` of a dictionary observation has an entry for each option of each discrete
# choice, which says whether it is legal. It travels among the features, but is never normalized, so
# it can be read wherever there is an observation.


def mask_columns(observations: Kind, actions: Kind) -> slice | None:
    """Where the mask lies among the features, if there is one and a choice for it to mask."""
    if isinstance(observations, DictKind) and MASK in observations.parts and actions.choices:
        return observations.columns(MASK)
    return None


def legal_options(obs: jax.Array, columns: slice | None) -> jax.Array | None:
    return None if columns is None else obs[..., columns] > 0


def mask_faults(observations: Kind, actions: Kind) -> Iterator[str]:
    if mask_columns(observations, actions) is None:
        return
    assert isinstance(observations, DictKind)
    name = f"observation_space[{MASK!r}]"
    given = observations.parts[MASK].arrays(MASK)
    if any(kind.name not in ("box", "multi_binary") for kind in given.values()):
        yield f"{name} must be a Box or a MultiBinary, of 1 for a legal option and 0 for any other."
        return
    sizes = {path: kind.feature_size for path, kind in given.items()}
    needed = {path: kind.outputs for path, kind in actions.arrays(MASK).items() if kind.choices}
    if sizes not in (needed, {MASK: sum(actions.choices)}):
        yield f"{name} needs an entry for each option of each choice: {needed}, not {sizes}."
