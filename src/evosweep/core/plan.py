"""What the training loop reads of the config, whatever it trains, and the rules that end a run."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from evosweep.core.errors import InputError
from evosweep.core.ranking import comparable
from evosweep.core.settings import Count, LargeCount, Natural, Number, Settings

BY_GENERATIONS, BY_CALLBACK = "generations", "callback"
"""The other two things that end a run, as its summary names them."""

BUDGETS = ("env_steps", "seconds")
"""The rules that give a run its length, as `generations` does."""

MAX_POPULATION = 2**16
MAX_EPISODES = 2**20
MAX_GENERATIONS = 2**31 - 1

EpisodeCount = Annotated[Count, Field(le=MAX_EPISODES)]


class StopRules(Settings):
    fitness: Number | None = None
    env_steps: LargeCount | None = None
    seconds: Annotated[Number, Field(gt=0)] | None = None
    patience: Count | None = None  # generations without a new best fitness


class Standing(NamedTuple):
    """How far a run has come. It follows from the record, so a resumed run has the same."""

    generation: int = 0
    env_steps: int = 0
    seconds: float = 0.0
    best_fitness: float = -math.inf
    best_generation: int = 0
    first_seconds: float = 0.0  # until the end of the first generation, which compiles

    def after(self, env_steps: int, seconds: float, fitness: np.ndarray) -> "Standing":
        """One generation later. The steps and seconds are the run's totals."""
        generation, fittest = self.generation + 1, float(comparable(fitness).max())
        best = self.best_fitness, self.best_generation
        if fittest > self.best_fitness:
            best = fittest, generation
        first_seconds = self.first_seconds if self.generation else seconds
        return Standing(generation, env_steps, seconds, *best, first_seconds)


def rule_met(rules: StopRules, standing: Standing) -> str | None:
    """The key of the first rule that is met, such as `stop.fitness`."""
    reached = {
        "fitness": standing.best_fitness,
        "env_steps": standing.env_steps,
        "seconds": standing.seconds,
        "patience": standing.generation - standing.best_generation,
    }
    met = (name for name, limit in rules if limit is not None and reached[name] >= limit)
    return next((f"stop.{name}" for name in met), None)


class Evaluation(Settings):
    every: Natural  # generations; 0 evaluates only the champion
    episodes: EpisodeCount


class Checkpointing(Settings):
    every: Count | Literal["auto"]
    keep: Count | Literal["auto"]
    replay_buffer: bool


class ChampionChoice(Settings):
    finalists: Annotated[Count, Field(le=256)] = 1  # the policies that race
    history: bool = False  # whether every generation's fittest policy is kept


class Numerics(Settings):
    matmul_precision: Literal["float32", "tensorfloat32", "bfloat16"] | None = None
    deterministic: bool = False


class Plan(Settings):
    seed: Natural
    population: Annotated[Count, Field(le=MAX_POPULATION)]
    generations: Count | None  # none if only `stop` ends the run
    steps_per_generation: Count
    warmup_generations: Natural
    fitness_episodes: EpisodeCount
    fitness_rounds: Count = 1
    first_draw: Literal["uniform", "spread"] = "uniform"
    champion: ChampionChoice = ChampionChoice()
    eval: Evaluation
    checkpoint: Checkpointing
    stop: StopRules = StopRules()
    numerics: Numerics = Numerics()
    anneal: dict[str, Annotated[Number, Field(ge=0)]] = {}  # noqa: RUF012 - pydantic copies defaults
    # Annealing ends with the first of these. They are filled in where something is annealed.
    anneal_generations: Count | None = None
    anneal_env_steps: LargeCount | None = None
    anneal_seconds: Annotated[Number, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _check_end(self) -> Self:
        if self.generations is None and self.stop == StopRules():
            raise InputError("generations: a value is required, unless a rule under stop is set.")
        return self

    @model_validator(mode="after")
    def _check_rounds(self) -> Self:
        size, left = divmod(self.fitness_episodes, self.fitness_rounds)
        if self.fitness_rounds > 1 and (left or size < 2):
            raise ValueError(
                f"fitness_rounds ({self.fitness_rounds}) must divide fitness_episodes "
                f"({self.fitness_episodes}) into rounds of at least 2"
            )
        return self

    @property
    def most_generations(self) -> int:
        return self.generations or MAX_GENERATIONS

    def annealed_share(self, standing: Standing) -> float:
        """How much of the annealing is over, by the limit that the run is closest to."""
        shares = [0.0]
        if self.anneal_generations:
            shares.append(standing.generation / self.anneal_generations)
        if self.anneal_env_steps:
            shares.append(standing.env_steps / self.anneal_env_steps)
        if self.anneal_seconds:
            # Without compilation, which would make a distant limit seem the closest at first.
            spent = standing.seconds - standing.first_seconds
            available = self.anneal_seconds - standing.first_seconds
            shares.append(spent / available if available > 0 else 1)
        return max(shares)

    def annealing(self, name: str, before: Standing) -> float:
        """A hyperparameter's factor in the next generation. It goes from 1 to its end."""
        return 1 + (self.anneal.get(name, 1) - 1) * min(self.annealed_share(before), 1)


def has_length(config: Mapping[str, Any]) -> bool:
    """Whether a config that is not validated yet sets generations, or a budget in their place."""
    stop = config.get("stop")
    budgets = [stop.get(name) for name in BUDGETS] if isinstance(stop, Mapping) else []
    return any(limit is not None for limit in (config.get("generations"), *budgets))
