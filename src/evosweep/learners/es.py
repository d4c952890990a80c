"""Evolution alone. One step asks the evolver for candidates, plays them and tells it the result."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evosweep.core.axes import Split
from evosweep.core.learner import HyperValues, Learner
from evosweep.core.metrics import Metrics
from evosweep.core.settings import Hyperparameter
from evosweep.evolvers import Scored
from evosweep.learners._evolution import Evolution, EvolutionConfig
from evosweep.rl import normalizer, rollout
from evosweep.rl.actor import ActorParameters
from evosweep.rl.actor_config import ActorConfig
from evosweep.rl.task import Task

_STARTS = 64


class Config(ActorConfig, EvolutionConfig):
    def hyperparameters(self) -> dict[str, Hyperparameter]:
        return self.evolver_hyperparameters()


class State(NamedTuple):
    evolver: Any
    observations: normalizer.Moments | None


def build(config: Config, task: Task, split: Split) -> Learner:
    actor = config.actor("deterministic", task)
    evolution = Evolution(config, task, actor, split)
    evolver = evolution.evolver

    def init(key: jax.Array, hp: HyperValues) -> State:
        """Start states give the first candidates the task's units, and then count for nothing."""
        starts = rollout.start_many(jax.random.fold_in(key, 1), task, _STARTS)
        moments = normalizer.track(actor.init_normalizer(), starts.obs)
        return State(evolution.init(key), moments and moments._replace(samples=jnp.zeros(())))

    def step(key: jax.Array, state: State, hp: HyperValues) -> tuple[State, Metrics]:
        ask_key, play_key, tell_key = jax.random.split(key, 3)
        asked, candidates, origins = evolver.ask(ask_key, state.evolver, hp)
        played = evolution.play(play_key, candidates, state.observations, hp)
        told = evolver.tell(tell_key, asked, Scored(candidates, played.fitness), hp)
        observations = normalizer.track(state.observations, played.steps.obs, played.usable)
        metrics = {
            **played.counts(),
            **played.rows(origins),
            **evolution.variance_metrics(asked, hp),
        }
        return State(told, observations), metrics

    def policy(state: State) -> ActorParameters:
        return evolution.parameters(evolver.center(state.evolver), state.observations)

    return Learner(
        hyperparameters=config.defaults(),
        init=init,
        step=step,
        policy=policy,
        score=rollout.scorer(task, actor, split),
        adopt=lambda state, parameters: State(evolution.init_at(parameters), parameters.normalizer),
        description={"actor": actor.describe()},
    )
