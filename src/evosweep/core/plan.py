"""The part of the config that the training loop reads, whatever it trains."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from evosweep.core.settings import Count, Natural, Number, Settings
from evosweep.core.stopping import StopRules

MAX_POPULATION = 2**16
MAX_EPISODES = 2**20

EpisodeCount = Annotated[Count, Field(le=MAX_EPISODES)]


class Evaluation(Settings):
    every: Natural  # generations; 0 evaluates only the champion
    episodes: EpisodeCount


class Checkpointing(Settings):
    every: Count | Literal["auto"]
    keep: Count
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
    generations: Count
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
    anneal_generations: Count | None = None  # filled in where something is annealed

    @model_validator(mode="after")
    def _check_rounds(self) -> Self:
        size, left = divmod(self.fitness_episodes, self.fitness_rounds)
        if self.fitness_rounds > 1 and (left or size < 2):
            raise ValueError(
                f"fitness_rounds ({self.fitness_rounds}) must divide fitness_episodes "
                f"({self.fitness_episodes}) into rounds of at least 2"
            )
        return self

    def annealing(self, name: str, generation: int) -> float:
        """A hyperparameter's factor. It goes from 1 to its end in equal steps, and stays there."""
        elapsed = min((generation - 1) / (self.anneal_generations or self.generations), 1)
        return 1 + (self.anneal.get(name, 1) - 1) * elapsed
