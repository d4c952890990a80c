"""The part of the config that the training loop reads, whatever it trains."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from evosweep.core.errors import InputError
from evosweep.core.settings import Count, LargeCount, Natural, Number, Settings
from evosweep.core.stopping import BUDGETS, Standing, StopRules

MAX_POPULATION = 2**16
MAX_EPISODES = 2**20
MAX_GENERATIONS = 2**31 - 1

EpisodeCount = Annotated[Count, Field(le=MAX_EPISODES)]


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
