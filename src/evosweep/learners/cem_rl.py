"""CEM-RL (Pourchot and Sigaud 2019), with any evolver and an agent that has a critic.

There is no standing actor. In one step half of the candidates take gradient steps against one
lasting critic, then all play into the replay buffer, and the evolver is told what they earned.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evosweep.agents import AgentState, Trained, fresh
from evosweep.core.axes import Split
from evosweep.core.errors import InputError
from evosweep.core.learner import ORIGINS, HyperValues, Learner, Max, Metrics, Sum, mean_of
from evosweep.core.ranking import best
from evosweep.core.settings import Hyperparameter, Natural
from evosweep.core.trees import ravel
from evosweep.evolvers import Scored
from evosweep.learners.es import Evolution, EvolutionConfig
from evosweep.learners.off_policy import OffPolicy, ReplayConfig
from evosweep.rl import normalizer, rollout
from evosweep.rl.actor import ActorParameters
from evosweep.rl.replay import Buffer
from evosweep.rl.task import Task

_UPDATED = "updated"  # the mapped axis of the candidates that one device updates


class Config(ReplayConfig, EvolutionConfig):
    warmup_steps: Natural  # of evolution alone

    def hyperparameters(self) -> dict[str, Hyperparameter]:
        # Every candidate plays greedily: the evolver's noise is all the exploration there is.
        known = self.agent_hyperparameters() | self.evolver_hyperparameters()
        return {name: hp for name, hp in known.items() if name != "exploration_noise"}

    def most_env_steps(self, steps: int, episode_length: int) -> int:
        return self.prefill_steps + super().most_env_steps(steps, episode_length)

    def batches(self) -> dict[str, int]:
        return {"candidates // 2": self.candidates // 2}


class State(NamedTuple):
    evolver: Any
    critic: Trained | None
    observations: normalizer.Moments | None
    fittest_updated: jax.Array  # of the latest step; it is scored beside the evolver's center
    collected: jax.Array  # the environment steps of the latest step


def build(config: Config, task: Task, split: Split) -> Learner:
    off_policy = OffPolicy(config, task)
    actor = off_policy.agent.actor
    evolution = Evolution(config, task, actor, split)
    evolver = evolution.evolver
    if off_policy.agent.update_actor is None:
        raise InputError(
            f"learner.agent: {config.agent} has no critic to share. Use an ERL learner."
        )
    if evolver.inject is None:
        raise InputError(f"learner.evolver: {config.evolver} takes no updates. Use learner=es.")
    # The last half, because an evolver that keeps elites puts them first.
    first_updated = config.candidates - config.candidates // 2

    def init(key: jax.Array, hp: HyperValues, buffer: Buffer) -> State:
        evolver_key, critic_key = jax.random.split(key)
        search, critic = evolution.init(evolver_key), off_policy.agent.init_critic(critic_key)
        moments = off_policy.init_normalizer(buffer)
        return State(search, critic, moments, evolver.center(search), jnp.zeros((), jnp.int32))

    def step(
        key: jax.Array, state: State, hp: HyperValues, buffer: Buffer, clock: jax.Array
    ) -> tuple[State, Buffer, Metrics]:
        ask_key, train_key, play_key, tell_key = jax.random.split(key, 4)
        active = (clock >= config.warmup_steps) & (buffer.size > 0)
        updates = jnp.where(active, config.update_count(state.collected, hp), 0)

        asked, sampled, origins = evolver.ask(ask_key, state.evolver, hp)
        updated, critic, losses = train(
            train_key, state, sampled[first_updated:], buffer, hp, updates
        )
        candidates = jnp.concatenate([sampled[:first_updated], updated])
        is_updated = (updates > 0) & (jnp.arange(config.candidates) >= first_updated)

        played = evolution.play(play_key, candidates, state.observations, hp)
        told = evolver.tell(tell_key, asked, Scored(candidates, played.merit), hp)
        buffer = off_policy.store(buffer, played.steps, played.usable)
        observations = normalizer.track(state.observations, played.steps.obs, played.usable)
        metrics = {
            **played.counts(),
            **played.rows(jnp.where(is_updated, ORIGINS.index("updated"), origins)),
            **evolution.variance_metrics(asked, hp),
            **losses,
            "agent_return": mean_of(played.returns, where=is_updated),
            "agent_env_steps": Sum(jnp.where(is_updated[:, None], played.lengths, 0)),
            "updates": Sum(updates),
            "buffer_size": Max(buffer.size),
        }
        fittest = updated[best(played.merit[first_updated:])]
        collected = played.lengths.sum(dtype=jnp.int32)
        return State(told, critic, observations, fittest, collected), buffer, metrics

    def train(
        key: jax.Array,
        state: State,
        candidates: jax.Array,
        buffer: Buffer,
        hp: HyperValues,
        updates: jax.Array,
    ) -> tuple[jax.Array, Trained | None, Metrics]:
        """Each candidate draws its own batches. The critic takes the mean of their gradients."""

        def over_all(tree: Any) -> Any:
            return split.mean(jax.lax.pmean(tree, _UPDATED))

        def train_one(key: jax.Array, flat: jax.Array) -> tuple[jax.Array, Any, Metrics]:
            agent = AgentState(fresh(evolution.parameters(flat, None).weights), state.critic)
            agent, losses = off_policy.train(
                key, agent, state.observations, buffer, hp, updates, Split(), over_all
            )
            # As the mean over the candidates, each of which takes part in every step.
            means = over_all(jax.tree.map(jnp.float32, losses))
            return ravel(agent.actor.weights), agent.critic, means

        train_all = jax.vmap(train_one, out_axes=(0, None, None), axis_name=_UPDATED)
        keys = jax.random.split(key, len(candidates))
        updated, critic, losses = train_all(*split.share((keys, candidates)))
        return split.join(updated), critic, losses

    def center(state: State) -> ActorParameters:
        return evolution.parameters(evolver.center(state.evolver), state.observations)

    def fittest_updated(state: State) -> ActorParameters:
        return evolution.parameters(state.fittest_updated, state.observations)

    def adopt(state: State, parameters: ActorParameters) -> State:
        return state._replace(
            evolver=evolution.init_at(parameters),
            observations=parameters.normalizer,
            fittest_updated=ravel(parameters.weights),
        )

    return Learner(
        hyperparameters=config.defaults(),
        init=init,
        step=step,
        policy=center,
        second_policy=fittest_updated,
        score=rollout.scorer(task, actor, split),
        adopt=adopt,
        description={"actor": actor.describe()},
        init_pool=off_policy.prefill,
        store=off_policy.store_recorded,
    )
