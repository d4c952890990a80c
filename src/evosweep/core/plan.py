"""What the training loop reads of the config, whatever it trains, and the rules that end a run."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from evosweep.core.constraints import Limit
from evosweep.core.errors import InputError
from evosweep.core.ranking import comparable
from evosweep.core.settings import Count, Fraction, LargeCount, Natural, Number, Settings
from evosweep.core.variation import Curriculum

BY_GENERATIONS, BY_CALLBACK = "generations", "callback"
"""The other two things that end a run, as its summary names them."""

BUDGETS = ("env_steps", "seconds")
"""The rules that give a run its length, as `generations` does."""

COOLED = "lr"
"""The hyperparameter that `cooldown` lowers."""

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
    sure_fitness: float = -math.inf  # the best that rests on all the usual episodes
    scoring_steps: int = 0
    episode_steps: float = 0.0  # what an episode of every member took in the last generation
    blocks: int = 0  # of `steps_per_generation` steps, which each member has trained
    episodes: int = 0  # on which each member has been scored
    origin: "Standing | None" = None  # at the last fork that changed something

    def after(
        self,
        env_steps: int,
        seconds: float,
        fitness: np.ndarray,
        scoring_steps: int = 0,
        episodes: int = 1,
        blocks: int = 1,
        is_sure: bool = True,
    ) -> "Standing":
        """One generation later. The steps and seconds are the run's totals."""
        generation, fittest = self.generation + 1, float(comparable(fitness).max())
        return Standing(
            generation,
            env_steps,
            seconds,
            best_fitness=max(self.best_fitness, fittest),
            best_generation=generation if fittest > self.best_fitness else self.best_generation,
            first_seconds=self.first_seconds if self.generation else seconds,
            sure_fitness=max(self.sure_fitness, fittest) if is_sure else self.sure_fitness,
            scoring_steps=scoring_steps,
            episode_steps=(scoring_steps - self.scoring_steps) / episodes,
            blocks=self.blocks + blocks,
            episodes=self.episodes + episodes,
            origin=self.origin,
        )

    def forked(self) -> "Standing":
        """What was reached under other settings is no longer the best."""
        origin = self._replace(best_fitness=-math.inf, sure_fitness=-math.inf, origin=None)
        return origin._replace(best_generation=self.generation, origin=origin)

    def share_of(
        self, generations: int | None, env_steps: int | None, seconds: float | None
    ) -> float:
        """How much of a length is over, by the limit that the run is closest to."""
        shares = [0.0]
        if generations:
            shares.append(self.generation / generations)
        if env_steps:
            shares.append(self.env_steps / env_steps)
        if seconds:
            # Without compilation, which would make a distant limit seem the closest at first.
            spent, available = self.seconds - self.first_seconds, seconds - self.first_seconds
            shares.append(spent / available if available > 0 else 1)
        return max(shares)


def rule_met(rules: StopRules, standing: Standing) -> str | None:
    """The key of the first rule that is met, such as `stop.fitness`."""
    reached = {
        "fitness": standing.sure_fitness,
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
    keep_every: Count | None = None
    replay_buffer: bool


class Fork(Settings):
    run: Annotated[str, Field(min_length=1)] | None = None
    generation: Count | None = None
    replay_buffer: bool = True
    checkpoints: Annotated[str, Field(min_length=1)] | None = None  # where a study keeps them
    digest: str | None = None  # filled in: a hash of that run's record up to the generation

    @property
    def folder(self) -> Path:
        return Path(str(self.run)).expanduser()

    @property
    def saved_in(self) -> Path:
        return Path(self.checkpoints or self.folder / "checkpoints")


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
    scoring_share: Annotated[Number, Field(gt=0, lt=1)] | None = None
    first_draw: Literal["uniform", "spread"] = "uniform"
    champion: ChampionChoice = ChampionChoice()
    eval: Evaluation
    checkpoint: Checkpointing
    fork: Fork = Fork()
    stop: StopRules = StopRules()
    numerics: Numerics = Numerics()
    cooldown: Fraction = 0.0
    anneal: dict[str, Annotated[Number, Field(ge=0)]] = {}  # noqa: RUF012 - pydantic copies defaults
    constraints: dict[str, Limit] = {}  # noqa: RUF012
    curriculum: dict[str, Curriculum] = {}  # noqa: RUF012
    # Annealing, or a curriculum's schedule, ends with the first of these. They are then filled in.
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

    @property
    def limits(self) -> tuple[int | None, int | None, float | None]:
        return self.generations, self.stop.env_steps, self.stop.seconds

    @property
    def scaled(self) -> list[str]:
        """The hyperparameters that have a `factor`."""
        return scaled_in(dict(self))

    def limit_met(self, standing: Standing) -> str | None:
        """The key of what ends the run here, if anything does."""
        is_last = standing.generation >= self.most_generations
        return rule_met(self.stop, standing) or (BY_GENERATIONS if is_last else None)

    def spent(self, standing: Standing) -> float:
        """The share of the budget, or in a fork of what was left of it."""
        before = standing.origin.share_of(*self.limits) if standing.origin else 0
        return (standing.share_of(*self.limits) - before) / (1 - before) if before < 1 else 1

    def annealed_share(self, standing: Standing) -> float:
        lengths = self.anneal_generations, self.anneal_env_steps, self.anneal_seconds
        return standing.share_of(*lengths)

    def factor(self, name: str, before: Standing) -> float:
        """What annealing or the cool-down multiplies a hyperparameter by, from `before` on."""
        if name == COOLED and self.cooldown:
            return _ramp(0, self._cooled_share(before))
        return _ramp(self.anneal.get(name, 1), self.annealed_share(before))

    def _cooled_share(self, standing: Standing) -> float:
        over = standing.share_of(*self.limits) - (1 - self.cooldown)
        # A rounding error must not begin the cool-down a generation early.
        return over / self.cooldown if self.cooldown and over > 1e-12 else 0.0

    def next_scoring(self, before: Standing) -> int:
        """The run's steps that pay for the scoring so far, and for one more episode each."""
        if not self.scoring_share:
            return before.env_steps
        origin = before.origin or Standing()
        owed = before.scoring_steps - origin.scoring_steps + before.episode_steps
        paid = origin.env_steps + math.ceil(owed / self.scoring_share - before.episode_steps)
        return max(paid, before.env_steps)

    def evaluates(self, before: Standing, now: Standing) -> bool:
        """Under `scoring_share`, a generation counts by its share of `fitness_episodes`."""
        if not self.scoring_share or not self.eval.every:
            return bool(self.eval.every) and now.generation % self.eval.every == 0
        period = self.eval.every * self.fitness_episodes
        return now.episodes // period > before.episodes // period

    @property
    def has_ending(self) -> bool:
        return bool(self.cooldown or self.scoring_share)

    def ending(self, before: Standing) -> tuple[float, ...]:
        """All that the run's length decides of the next generation. Zeros if it decides nothing.

        That is the cool-down in its first and last block, and the budget if it may cut it short.
        """
        last_block = before._replace(env_steps=max(self.next_scoring(before) - 1, before.env_steps))
        budget = self.stop.env_steps or 0
        cut = budget if self.scoring_share and last_block.env_steps >= budget else 0
        return self._cooled_share(before), self._cooled_share(last_block), cut

    def is_ending(self, before: Standing) -> bool:
        """Whether the next generation could train otherwise in a longer run."""
        return any(self.ending(before))


def _ramp(end: float, share: float) -> float:
    return 1 + (end - 1) * min(share, 1)


def scaled_in(config: Mapping[str, Any]) -> list[str]:
    """The hyperparameters whose recorded values are the scheduler's times a factor."""
    return [*config["anneal"], *([COOLED] if config["cooldown"] else [])]


def has_length(config: Mapping[str, Any]) -> bool:
    """Whether a config that is not validated yet sets generations, or a budget in their place."""
    stop = config.get("stop")
    budgets = [stop.get(name) for name in BUDGETS] if isinstance(stop, Mapping) else []
    return any(limit is not None for limit in (config.get("generations"), *budgets))
