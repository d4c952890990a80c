"""The part of the config that the training loop reads, whatever it trains."""

from typing import Annotated, Literal

from pydantic import Field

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
    eval: Evaluation
    checkpoint: Checkpointing
    stop: StopRules = StopRules()
    numerics: Numerics = Numerics()
    anneal: dict[str, Annotated[Number, Field(ge=0)]] = {}  # noqa: RUF012 - pydantic copies defaults
    anneal_generations: Count | None = None  # filled in where something is annealed

    def annealing(self, name: str, generation: int) -> float:
        """A hyperparameter's factor. It goes from 1 to its end in equal steps, and stays there."""
        elapsed = min((generation - 1) / (self.anneal_generations or self.generations), 1)
        return 1 + (self.anneal.get(name, 1) - 1) * elapsed
