"""An environment as the learners take it, with what the run wants of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from evosweep.core.env import Env
from evosweep.core.goal import RETURN, TASK_WEIGHT, Reduction
from evosweep.core.learner import Episodes, HyperValues

if TYPE_CHECKING:
    from evosweep.simulators.simulator import Simulator

Values = Mapping[str, jax.Array]
"""A number for each of the task's metrics."""

_FOLDS: dict[Reduction, Callable[[jax.Array, jax.Array], jax.Array]] = {
    "sum": jnp.add,
    "mean": jnp.add,
    "max": jnp.maximum,
    "last": lambda _, latest: latest,
}


@dataclass(frozen=True, kw_only=True)
class Task(Env):
    """Its observations and actions are a network's, and its info is flat and in float32.

    Attributes:
        metrics: For each name in the info, how its steps make its value for an episode.
        fitness: `return` or one of those names, with a `-` before it if less is better.
        sampled: Whether the episodes that give a fitness are played with sampled actions.
        terms: The metrics in the training reward, by the hyperparameter that weighs each.
        scored_on: The task that members are scored on, if it is not this one.
        simulator: What takes its steps, if that is not JAX.
        images: Those in a simulator's observation.
    """

    metrics: Mapping[str, Reduction] = field(default_factory=dict)
    fitness: str = RETURN
    sampled: bool = False
    terms: Mapping[str, str] = field(default_factory=dict)
    scored_on: "Task | None" = None
    simulator: "Simulator | None" = None
    images: Mapping[str, int] = field(default_factory=dict)

    def no_steps(self) -> Values:
        """The metrics so far of an episode that has just begun."""
        first = {name: -jnp.inf if how == "max" else 0 for name, how in self.metrics.items()}
        return {name: jnp.float32(value) for name, value in first.items()}

    def with_step(self, so_far: Values, info: Values) -> Values:
        return {name: _FOLDS[how](so_far[name], info[name]) for name, how in self.metrics.items()}

    def per_episode(self, so_far: Values, length: jax.Array) -> Values:
        return {k: x / length if self.metrics[k] == "mean" else x for k, x in so_far.items()}

    def scored(self, total_reward: jax.Array, length: jax.Array, so_far: Values) -> Episodes:
        """A whole episode. If it diverged, it has no fitness, whatever the metric says."""
        metrics = self.per_episode(so_far, length)
        unfinished = length >= self.max_steps if self.open_ended else None
        if self.fitness == RETURN:
            return Episodes(total_reward, length, metrics, None, unfinished)
        value = {**metrics, RETURN: total_reward}[self.fitness.removeprefix("-")]
        value = -value if self.fitness.startswith("-") else value
        fitness = jnp.where(jnp.isfinite(total_reward), value, jnp.nan)
        return Episodes(total_reward, length, metrics, fitness, unfinished)

    def terms_in(self, info: Values) -> jax.Array | None:
        return jnp.stack([info[name] for name in self.terms.values()]) if self.terms else None

    def weights(self, hp: HyperValues) -> jax.Array:
        """That of the task's own reward, and then those of the terms."""
        return jnp.array([hp.get(TASK_WEIGHT, 1), *(hp[name] for name in self.terms)], jnp.float32)

    def training_reward(
        self, reward: jax.Array, terms: jax.Array | None, hp: HyperValues
    ) -> jax.Array:
        """w₀·r + Σ wᵢ·termᵢ, for one step or a batch."""
        weights = self.weights(hp)
        reward = weights[0] * reward if TASK_WEIGHT in hp else reward
        return reward if terms is None else reward + (weights[1:] * terms).sum(-1)
