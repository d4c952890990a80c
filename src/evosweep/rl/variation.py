"""Drawing the values that a task's own parameters have in one episode."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp

from evosweep.core.learner import HyperValues
from evosweep.core.variation import LEVEL, PARAMETER, Curriculum, Parameters, Range

_STREAM = 2**31 - 1  # of an episode's key, far from those that its `reset` may split off


@dataclass(frozen=True)
class Variation:
    """Attributes:
    own: Each parameter that varies, with its value in the task itself.
    hp: Those of the member that trains. Without them, only the `ranges` count.
    """

    own: Parameters = field(default_factory=dict)
    ranges: Mapping[str, Range] = field(default_factory=dict)
    curricula: Mapping[str, Curriculum] = field(default_factory=dict)
    hp: HyperValues = field(default_factory=dict)

    def draw(self, key: jax.Array) -> dict[str, jax.Array]:
        """For the episode that is reset with this key."""
        units = jax.random.uniform(jax.random.fold_in(key, _STREAM), (len(self.own),))
        return {name: self.at(name, x) for name, x in zip(sorted(self.own), units, strict=True)}

    def at(self, name: str, unit: jax.Array) -> jax.Array:
        """A quantile of the parameter. A curriculum blends those of its two ends."""
        is_whole = isinstance(self.own[name], int)
        value = self.hp.get(PARAMETER + name, self.own[name])
        if name in self.ranges:
            value = quantile(self.ranges[name], unit, is_whole)
        if LEVEL + name in self.hp:
            level, curriculum = self.hp[LEVEL + name], self.curricula[name]
            hard = quantile(curriculum.hard, unit, is_whole) if curriculum.hard else value
            value = (1 - level) * quantile(curriculum.easy, unit, is_whole) + level * hard
        return jnp.int32(jnp.round(value)) if is_whole else jnp.float32(value)


def quantile(bounds: Range, unit: jax.Array, is_whole: bool) -> jax.Array:
    """A whole number owns what lies within a half of it."""
    low, high = bounds.low - is_whole / 2, bounds.high + is_whole / 2
    value = low * (high / low) ** unit if bounds.scale == "log" else low + (high - low) * unit
    return jnp.clip(jnp.round(value) if is_whole else value, bounds.low, bounds.high)
