"""Evolution alone. One step asks the evolver for candidates, plays them and tells it the result."""

from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from pydantic import Field

from evosweep.core.axes import Split
from evosweep.core.learner import HyperValues, Learner, Metrics
from evosweep.core.settings import Fraction, Hyperparameter
from evosweep.core.trees import select
from evosweep.evolvers import Scored, origin
from evosweep.learners import _scouts
from evosweep.learners._evolution import Evolution, EvolutionConfig
from evosweep.rl import normalizer, rollout
from evosweep.rl.actor import ActorParameters
from evosweep.rl.actor_config import ActorConfig
from evosweep.rl.task import Task

_STARTS = 64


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
    unknown = _scouts.UNKNOWN if config.scouts else None

    def init(key: jax.Array, hp: HyperValues) -> State:
        """Start states give the first candidates the task's units, and then count for nothing."""
        starts = rollout.start_many(jax.random.fold_in(key, 1), task, _STARTS)
        moments = normalizer.track(actor.init_normalizer(), starts.obs)
        moments = moments and moments._replace(samples=jnp.zeros(()))
        return State(evolution.init(key), moments, unknown)

    def step(key: jax.Array, state: State, hp: HyperValues) -> tuple[State, Metrics]:
        ask_key, play_key, tell_key = jax.random.split(key, 3)
        asked, candidates, origins = evolver.ask(ask_key, state.evolver, hp)
        if config.scouts:
            scout_key = jax.random.fold_in(ask_key, 1)
            scouts = _scouts.propose(scout_key, evolver.center(asked), config.scouts)
            candidates = jnp.concatenate([candidates, scouts])
            origins = jnp.concatenate([origins, origin("scout", config.scouts)])
        played = evolution.play(play_key, candidates, state.observations, hp)
        told = evolver.tell(tell_key, asked, Scored(candidates[:near], played.fitness[:near]), hp)
        after = state._replace(evolver=told)
        if config.scouts:
            after = follow_scouts(after, Scored(candidates, played.fitness))
        observations = normalizer.track(state.observations, played.steps.obs, played.usable)
        metrics = {
            **played.counts(),
            **played.rows(origins),
            **evolution.variance_metrics(asked, hp),
        }
        return after._replace(observations=observations), metrics

    def follow_scouts(state: State, scored: Scored) -> State:
        fittest, is_far_ahead, usual = _scouts.judge(scored.fitness, near, state.usual_fitness)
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
