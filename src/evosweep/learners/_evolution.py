"""An evolver over an actor's weights: what ES and the hybrids share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evosweep.core.axes import Split
from evosweep.core.learner import (
    CANDIDATES,
    ENV_STEPS,
    Candidates,
    HyperValues,
    Metrics,
    Sum,
    of_task,
    void_unless_finite,
)
from evosweep.core.plan import EpisodeCount
from evosweep.core.ranking import fitness_of
from evosweep.core.trees import ravel, select, unravel
from evosweep.evolvers import Evolver, EvolverConfig
from evosweep.learners import LearnerConfig
from evosweep.rl import normalizer, rollout
from evosweep.rl.actor import Actor, ActorParameters
from evosweep.rl.limits import MAX_PASSED_TRANSITIONS, check_size
from evosweep.rl.networks import Memory
from evosweep.rl.task import Task


class EvolutionConfig(EvolverConfig, LearnerConfig):
    candidate_episodes: EpisodeCount

    def most_env_steps(self, steps: int, episode_length: int) -> int:
        return steps * self.candidates * self.candidate_episodes * episode_length

    def batches(self) -> dict[str, int]:
        return {"candidates": self.candidates}

    def uses_idle_devices(self) -> bool:
        return True


class Played(NamedTuple):
    """Whole episodes. Every leaf has a leading axis of players."""

    fitness: jax.Array
    returns: jax.Array  # the mean of each player's
    metrics: Mapping[str, jax.Array]  # [players, episodes]
    lengths: jax.Array  # [players, episodes]
    steps: rollout.Transition  # [players, episodes, recorded steps]

    @property
    def real(self) -> jax.Array:
        """Which of the steps lie within their episode."""
        return jnp.arange(self.steps.reward.shape[-1]) < self.lengths[..., None]

    @property
    def diverged(self) -> jax.Array:
        """Which of the episodes ended on a step that was not finite."""
        return (self.real & ~self.steps.finite).any(-1)

    @property
    def usable(self) -> jax.Array:
        """Which of the steps may be learned from."""
        return self.real & ~self.diverged[..., None]

    def counts(self) -> Metrics:
        return {
            ENV_STEPS: Sum(self.lengths),
            "episodes": Sum((self.lengths > 0).sum()),
            "diverged_episodes": Sum(self.diverged.sum()),
            **of_task(self.metrics, where=(self.lengths > 0) & ~self.diverged),
        }

    def rows(self, origins: jax.Array) -> Metrics:
        """The record's rows for the first players, one for each origin."""
        columns = self.fitness, self.returns, self.lengths.mean(1)
        fitness, returns, lengths = (column[: len(origins)] for column in columns)
        return {CANDIDATES: Candidates(fitness, returns, lengths, origins)}


@dataclass(frozen=True)
class Evolution:
    config: EvolutionConfig
    task: Task
    actor: Actor
    split: Split

    @cached_property
    def _like(self) -> Any:
        return jax.eval_shape(lambda: self.actor.init(jax.random.key(0)).weights)

    @cached_property
    def evolver(self) -> Evolver:
        check_size(
            "learner.candidates × learner.candidate_episodes × env.max_steps",
            self.config.candidates * self.config.candidate_episodes * rollout.recorded(self.task),
            MAX_PASSED_TRANSITIONS,
        )
        return self.config.build_evolver(self._like)

    def init(self, key: jax.Array) -> Any:
        keys = jax.random.split(key, self.config.candidates)
        return self.evolver.init(jax.vmap(lambda key: ravel(self.actor.init(key).weights))(keys))

    def init_at(self, parameters: ActorParameters) -> Any:
        return self.evolver.init(jnp.tile(ravel(parameters.weights), (self.config.candidates, 1)))

    def parameters(self, flat: jax.Array, moments: normalizer.Moments | None) -> ActorParameters:
        return ActorParameters(unravel(self._like, flat), moments)

    def play(
        self,
        key: jax.Array,
        players: jax.Array,
        moments: normalizer.Moments | None,
        hp: HyperValues,
        explores: jax.Array | None = None,
    ) -> Played:
        """Every row of weights plays the same episodes, as in scoring unless it `explores`."""
        keys = jax.random.split(key, self.config.candidate_episodes)

        def play_one(flat: jax.Array, explores: jax.Array | None) -> Played:
            parameters = self.parameters(flat, moments)

            def act(key: jax.Array, obs: jax.Array, memory: Memory) -> tuple[jax.Array, Memory]:
                distribution, memory = self.actor.observe(parameters, obs, memory, hp)
                if self.task.sampled:
                    return distribution.sample(key), memory
                if explores is None:
                    return distribution.mode(), memory
                return select(explores, distribution.sample(key), distribution.mode()), memory

            episodes, steps = jax.vmap(lambda key: rollout.record(key, self.task, act))(keys)
            episodes = void_unless_finite(flat, episodes)
            means = fitness_of(episodes), episodes.returns.mean()
            return Played(*means, episodes.metrics or {}, jnp.asarray(episodes.lengths), steps)

        played: Played = self.split.map(play_one, players, explores)
        scores, steps = played[:-1], played.steps
        return played._replace(steps=steps._replace(reward=self.split.after(scores, steps.reward)))

    def variance_metrics(self, state: Any, hp: HyperValues) -> Metrics:
        variance = self.evolver.variance(state, hp)
        return {"sigma": jnp.sqrt(variance), "variance": variance}
