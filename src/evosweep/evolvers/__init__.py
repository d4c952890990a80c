"""Ask/tell searches over flat vectors of weights. Higher fitness is better.

One module per evolver, found by the config's `learner.evolver`. A module defines `SETTINGS`, the
defaults of those optional fields of `EvolverConfig` that it reads, `hyperparameters(config)`, and
`build(config, like) -> Evolver`, where `like` has the shapes of the weights before flattening.
"""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from pydantic import Field, model_validator

from evosweep.core.learner import ORIGINS, HyperValues
from evosweep.core.ranking import best_first
from evosweep.core.settings import Count, Hyperparameter, Number, Settings
from evosweep.plugins.modules import find_module

MAX_CANDIDATES = 2**16

State = Any


class InjectionOutcome(enum.IntEnum):
    """What became of injected weights."""

    ELITE = 0  # they earned a place among the elites
    SELECTED = 1  # they shape the next candidates without that
    DISCARDED = 2


class Scored(NamedTuple):
    """Candidates, or just one, with the fitness that those very weights earned."""

    weights: jax.Array
    fitness: jax.Array


@dataclass(frozen=True)
class Evolver:
    """Candidates whose fitness is not finite are never selected, and their weights may be NaN.

    Attributes:
        init: `starts -> state`, from one vector of initial weights per candidate.
        ask: `(key, state, hp) -> state, candidates, origins`, with indices into `ORIGINS`.
        tell: `(key, state, scored, hp) -> state`. The candidates may have changed since `ask`.
        center: `state -> weights`, the evolver's best guess.
        variance: `(state, hp) -> how far the next candidates spread`, as a mean over the weights.
        inject: `(key, state, scored, injected, hp) -> state, InjectionOutcome`: `tell`, with one
            more candidate, whose fitness is finite.
    """

    init: Callable[[jax.Array], State]
    ask: Callable[[jax.Array, State, HyperValues], tuple[State, jax.Array, jax.Array]]
    tell: Callable[[jax.Array, State, Scored, HyperValues], State]
    center: Callable[[State], jax.Array]
    variance: Callable[[State, HyperValues], jax.Array]
    inject: (
        Callable[[jax.Array, State, Scored, Scored, HyperValues], tuple[State, jax.Array]] | None
    ) = None


class EvolverConfig(Settings):
    """An optional setting that is null takes the evolver's default. One it ignores is refused."""

    evolver: str
    candidates: Annotated[Count, Field(ge=2, le=MAX_CANDIDATES)]
    elite_fraction: Annotated[Number, Field(gt=0, le=1)] | None = None
    initial_sigma: Annotated[Number, Field(ge=0)] | None = None
    force_injection: bool | None = None
    strategy: str | None = None

    injects: ClassVar[bool] = False
    """Whether the learner calls `inject`."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        defaults = _module(given.get("evolver")).SETTINGS
        chosen = {name: value for name, value in given.items() if value is not None}
        for name, field in EvolverConfig.model_fields.items():
            if name in chosen and name not in defaults and not field.is_required():
                raise ValueError(f"learner.evolver={given['evolver']} does not use learner.{name}")
        return {**given, **defaults, **chosen}

    @property
    def elites(self) -> int:
        assert self.elite_fraction is not None
        return max(1, round(self.elite_fraction * self.candidates))

    def evolver_hyperparameters(self) -> dict[str, Hyperparameter]:
        return dict(_module(self.evolver).hyperparameters(self))

    def build_evolver(self, like: Any) -> Evolver:
        evolver: Evolver = _module(self.evolver).build(self, like)
        return evolver


def origin(name: str, count: int) -> jax.Array:
    return jnp.full(count, ORIGINS.index(name))


def _module(name: Any) -> ModuleType:
    from evosweep import evolvers

    return find_module(evolvers, name, "learner.evolver")


# What the evolvers that sample around a mean have in common


def mirrored_noise(key: jax.Array, count: int, size: int) -> jax.Array:
    """Standard normal rows, followed by their negatives. An odd count leaves one row unpaired."""
    noise = jax.random.normal(key, ((count + 1) // 2, size), jnp.float32)
    return jnp.concatenate([noise, -noise])[:count]


def offsets(scored: Scored, mean: jax.Array) -> jax.Array:
    """Each candidate's distance from the mean, and none for one that diverged."""
    return jnp.where(jnp.isfinite(scored.fitness)[:, None], scored.weights - mean, 0)


def elites(scored: Scored, count: int) -> Scored:
    """The fittest, best first."""
    order = best_first(scored.fitness)[:count]
    return Scored(scored.weights[order], scored.fitness[order])


def elites_with_injected(
    scored: Scored, injected: Scored, count: int, force: bool
) -> tuple[Scored, jax.Array]:
    """The fittest of all, the injected one included. With `force` it is at least the last."""
    rivals = elites(scored, count)
    earned = ~jnp.isfinite(rivals.fitness[-1]) | (injected.fitness > rivals.fitness[-1])
    with_injected = Scored(*(xs.at[-1].set(x) for xs, x in zip(rivals, injected, strict=True)))
    chosen = jax.tree.map(
        lambda a, b: jnp.where(earned | force, a, b), elites(with_injected, count), rivals
    )
    return chosen, jnp.where(
        earned,
        InjectionOutcome.ELITE,
        InjectionOutcome.SELECTED if force else InjectionOutcome.DISCARDED,
    )


def shares(by_rank: jax.Array, fitness: jax.Array) -> jax.Array:
    """The weights by rank, scaled to add up to 1 over the finite elites. All 0 if there is none."""
    weights = jnp.where(jnp.isfinite(fitness), by_rank.astype(jnp.float32), 0)
    return weights / jnp.maximum(weights.sum(), 1e-12)
