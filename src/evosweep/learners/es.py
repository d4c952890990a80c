"""Evolution alone. One step asks the evolver for candidates, plays them and tells it the result.

Where acting costs and the reward is rare, every small step away from doing nothing is a loss, and
ranks hide how much better a rare success is. So a few candidates, the scouts, take large steps, and
the search moves to a candidate that is far ahead of all that the others have shown.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from evosweep.core.axes import Split
from evosweep.core.constraints import violation_of
from evosweep.core.learner import (
    CANDIDATES,
    ENV_STEPS,
    Candidates,
    HyperValues,
    Learner,
    Metrics,
    Sum,
    of_task,
    void_unless_finite,
)
from evosweep.core.plan import EpisodeCount
from evosweep.core.ranking import best, fitness_of, merit
from evosweep.core.settings import Fraction, Hyperparameter
from evosweep.core.trees import ravel, select, unravel
from evosweep.evolvers import Evolver, EvolverConfig, Scored, origin
from evosweep.learners import MAX_PASSED_TRANSITIONS, LearnerConfig, check_size
from evosweep.rl import normalizer, rollout
from evosweep.rl.actor import Actor, ActorConfig, ActorParameters
from evosweep.rl.networks import Memory
from evosweep.rl.task import Task

_STARTS = 64
_SCOUT_SIGMAS = 0.1, 0.5  # from changing a policy somewhat to leaving little of it
_FAR = 10  # interquartile ranges of the other candidates' fitness
_MEMORY = 4  # steps
UNKNOWN = np.finfo(np.float32).min


class EvolutionConfig(EvolverConfig, LearnerConfig):
    """The settings that the hybrids have too."""

    candidate_episodes: EpisodeCount

    def most_env_steps(self, steps: int, episode_length: int) -> int:
        return steps * self.candidates * self.candidate_episodes * episode_length

    def batches(self) -> dict[str, int]:
        return {"candidates": self.candidates}

    def uses_idle_devices(self) -> bool:
        return True


class Config(ActorConfig, EvolutionConfig):
    scout_fraction: Annotated[Fraction, Field(le=0.5)] = 0.0

    @property
    def scouts(self) -> int:
        """An even number, since evolvers sample in pairs."""
        return 2 * int(self.scout_fraction * self.candidates / 2)

    def hyperparameters(self) -> dict[str, Hyperparameter]:
        return self.evolver_hyperparameters()


class State(NamedTuple):
    evolver: Any
    observations: normalizer.Moments | None
    usual_fitness: Any  # where there are scouts


def build(config: Config, task: Task, split: Split) -> Learner:
    actor = config.actor("deterministic", task)
    near = config.candidates - config.scouts
    evolution = Evolution(config.model_copy(update={"candidates": near}), task, actor, split)
    evolver = evolution.evolver
    unknown = UNKNOWN if config.scouts else None

    def init(key: jax.Array, hp: HyperValues) -> State:
        """Start states give the first candidates the task's units, and then count for nothing."""
        starts = rollout.start_many(jax.random.fold_in(key, 1), task.for_member(hp), _STARTS)
        moments = normalizer.track(actor.init_normalizer(), starts.obs)
        moments = moments and moments._replace(samples=jnp.zeros(()))
        return State(evolution.init(key), moments, unknown)

    def step(key: jax.Array, state: State, hp: HyperValues) -> tuple[State, Metrics]:
        ask_key, play_key, tell_key = jax.random.split(key, 3)
        asked, candidates, origins = evolver.ask(ask_key, state.evolver, hp)
        if config.scouts:
            scout_key = jax.random.fold_in(ask_key, 1)
            scouts = propose_scouts(scout_key, evolver.center(asked), config.scouts)
            candidates = jnp.concatenate([candidates, scouts])
            origins = jnp.concatenate([origins, origin("scout", config.scouts)])
        played = evolution.play(play_key, candidates, state.observations, hp)
        told = evolver.tell(tell_key, asked, Scored(candidates[:near], played.merit[:near]), hp)
        after = state._replace(evolver=told)
        if config.scouts:
            after = follow_scouts(after, Scored(candidates, played.merit))
        observations = normalizer.track(state.observations, played.steps.obs, played.usable)
        metrics = {
            **played.counts(),
            **played.rows(origins),
            **evolution.variance_metrics(asked, hp),
        }
        return after._replace(observations=observations), metrics

    def follow_scouts(state: State, scored: Scored) -> State:
        fittest, is_far_ahead, usual = judge_scouts(scored.fitness, near, state.usual_fitness)
        anew = evolver.init(jnp.tile(scored.weights[fittest], (near, 1)))
        after = State(select(is_far_ahead, anew, state.evolver), state.observations, usual)
        if state.observations is None:
            return after
        # The first step's observations were scaled in a way that no later one's are.
        return State(*select(state.observations.samples > 0, after, state))

    def policy(state: State) -> ActorParameters:
        return evolution.parameters(evolver.center(state.evolver), state.observations)

    def adopt(state: State, parameters: ActorParameters) -> State:
        return State(evolution.init_at(parameters), parameters.normalizer, unknown)

    return Learner(
        hyperparameters=config.defaults(),
        init=init,
        step=step,
        policy=policy,
        score=rollout.scorer(task, actor, split),
        adopt=adopt,
        description={"actor": actor.describe()},
    )


def propose_scouts(key: jax.Array, center: jax.Array, count: int) -> jax.Array:
    sigmas = jnp.geomspace(*_SCOUT_SIGMAS, count, dtype=center.dtype)
    return center + sigmas[:, None] * jax.random.normal(key, (count, len(center)), center.dtype)


def judge_scouts(
    fitness: jax.Array, near: int, usual: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The fittest candidate, whether it is far ahead, and the usual fitness from now on.

    A step that is worse than usual asks for a larger lead. Otherwise a good policy that meets one
    hard episode would be given up for a scout that is lucky in it.

    Args:
        fitness: That of the `near` candidates of the evolver, and then that of the scouts.
        usual: A running mean of the former's medians, or `UNKNOWN`.
    """
    finite = jnp.where(jnp.isfinite(fitness), fitness, jnp.nan)
    low, median, high = jnp.nanquantile(finite[:near], jnp.array([0.25, 0.5, 0.75]))
    before = jnp.where(usual == UNKNOWN, median, usual)
    bar = median + _FAR * (high - low) + _MEMORY * jnp.maximum(before - median, 0)
    after = jnp.where(jnp.isnan(median), usual, before + (median - before) / _MEMORY)
    fittest = best(fitness)
    return fittest, finite[fittest] > bar, after.astype(usual.dtype)


class Played(NamedTuple):
    """Whole episodes. Every leaf has a leading axis of players."""

    fitness: jax.Array
    returns: jax.Array  # the mean of each player's
    metrics: Mapping[str, jax.Array]  # [players, episodes]
    lengths: jax.Array  # [players, episodes]
    steps: rollout.Transition  # [players, episodes, recorded steps]
    violation: jax.Array | None = None  # of the constraints, if there are any

    @property
    def merit(self) -> jax.Array:
        """What they are selected on."""
        return jnp.asarray(merit(self.fitness, self.violation))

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
    """An evolver over an actor's weights. The hybrids use it too."""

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
        keys, task = jax.random.split(key, self.config.candidate_episodes), self.task.for_member(hp)

        def play_one(flat: jax.Array, explores: jax.Array | None) -> Played:
            parameters = self.parameters(flat, moments)

            def act(key: jax.Array, obs: jax.Array, memory: Memory) -> tuple[jax.Array, Memory]:
                distribution, memory = self.actor.observe(parameters, obs, memory, hp)
                if self.task.sampled:
                    return distribution.sample(key), memory
                if explores is None:
                    return distribution.mode(), memory
                return select(explores, distribution.sample(key), distribution.mode()), memory

            episodes, steps = jax.vmap(lambda key: rollout.record(key, task, act))(keys)
            episodes = void_unless_finite(flat, episodes)
            means = fitness_of(episodes), episodes.returns.mean()
            lengths, violation = episodes.lengths, violation_of(task.constraints, episodes)
            return Played(*means, episodes.metrics or {}, jnp.asarray(lengths), steps, violation)

        played: Played = self.split.map(play_one, players, explores)
        scores, steps = (*played[:4], played.violation), played.steps
        return played._replace(steps=steps._replace(reward=self.split.after(scores, steps.reward)))

    def variance_metrics(self, state: Any, hp: HyperValues) -> Metrics:
        variance = self.evolver.variance(state, hp)
        return {"sigma": jnp.sqrt(variance), "variance": variance}
