"""Evolutionary reinforcement learning (Khadka and Tumer 2018), with any evolver and any agent.

In one step the candidates and a standing agent play into the replay buffer, the agent's actor is
injected into the evolver if that is due, and the agent trains.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evosweep.agents import AgentState, fresh
from evosweep.core.axes import Split
from evosweep.core.errors import InputError
from evosweep.core.learner import ORIGINS, HyperValues, Learner, Max, Metrics, Sum, mean_of
from evosweep.core.settings import Count, Hyperparameter, Natural
from evosweep.core.trees import ravel, select
from evosweep.evolvers import InjectionOutcome, Scored
from evosweep.learners.es import Evolution, EvolutionConfig, Played
from evosweep.learners.off_policy import OffPolicy, ReplayConfig
from evosweep.rl import normalizer, rollout
from evosweep.rl.actor import ActorParameters
from evosweep.rl.replay import Buffer
from evosweep.rl.task import Task

# Rows times weights. Exchanging a smaller gradient takes longer than each device computing it all.
_WORTH_SHARING = 2**22


class Config(ReplayConfig, EvolutionConfig):
    warmup_steps: Natural  # of evolution alone
    injection_interval: Count

    injects = True

    def hyperparameters(self) -> dict[str, Hyperparameter]:
        return self.agent_hyperparameters() | self.evolver_hyperparameters()

    def most_env_steps(self, steps: int, episode_length: int) -> int:
        episodes = (self.candidates + 2) * self.candidate_episodes  # the agent plays twice
        return self.prefill_steps + steps * episodes * episode_length

    def batches(self) -> dict[str, int]:
        return {"candidates": self.candidates, "batch_size": self.batch_size}


class State(NamedTuple):
    evolver: Any
    agent: AgentState
    observations: normalizer.Moments | None


def build(config: Config, task: Task, split: Split) -> Learner:
    off_policy = OffPolicy(config, task)
    actor = off_policy.agent.actor
    evolution = Evolution(config, task, actor, split)
    evolver, count = evolution.evolver, config.candidates
    inject = evolver.inject
    if inject is None:
        raise InputError(f"learner.evolver: {config.evolver} takes no injection. Use learner=es.")

    def init(key: jax.Array, hp: HyperValues, buffer: Buffer) -> State:
        evolver_key, agent_key = jax.random.split(key)
        agent = off_policy.init_agent(agent_key)
        return State(evolution.init(evolver_key), agent, off_policy.init_normalizer(buffer))

    def step(
        key: jax.Array, state: State, hp: HyperValues, buffer: Buffer, clock: jax.Array
    ) -> tuple[State, Buffer, Metrics]:
        ask_key, play_key, tell_key, train_key = jax.random.split(key, 4)
        steps_trained = clock - config.warmup_steps
        active = steps_trained >= 0
        due = (steps_trained > 0) & (steps_trained % config.injection_interval == 0)

        asked, candidates, origins = evolver.ask(ask_key, state.evolver, hp)
        own = ravel(state.agent.actor.weights)
        played = play(play_key, state, candidates, own, hp, active)
        scored = Scored(candidates, played.merit[:count])
        injected = Scored(own, played.merit[count])
        told, outcome = tell(tell_key, asked, scored, injected, hp, due)

        buffer = off_policy.store(buffer, played.steps, played.usable)
        observations = normalizer.track(state.observations, played.steps.obs, played.usable)
        updates = jnp.where(active, config.update_count(played.lengths.sum(), hp), 0)
        weights = ravel((state.agent.critic or state.agent.actor).weights).size
        sharing = split if config.batch_size * weights >= _WORTH_SHARING else Split()
        agent, losses = off_policy.train(
            train_key, state.agent, observations, buffer, hp, updates, sharing
        )
        metrics = {
            **played.counts(),
            **played.rows(jnp.append(origins, jnp.where(due, ORIGINS.index("injected"), -1))),
            **evolution.variance_metrics(asked, hp),
            **losses,
            **{
                f"injections_{each.name.lower()}": Sum(due & (outcome == each))
                for each in InjectionOutcome
            },
            "agent_return": mean_of(played.returns[count], where=active),
            "agent_env_steps": Sum(played.lengths[count:]),
            "updates": Sum(updates),
            "buffer_size": Max(buffer.size),
        }
        return State(told, agent, observations), buffer, metrics

    def play(
        key: jax.Array,
        state: State,
        candidates: jax.Array,
        own: jax.Array,
        hp: HyperValues,
        active: jax.Array,
    ) -> Played:
        """The agent plays last, twice: greedily for its fitness, and with noise to explore."""
        players = jnp.concatenate([candidates, own[None], own[None]])
        index = jnp.arange(count + 2)
        played = evolution.play(key, players, state.observations, hp, explores=index > count)
        takes_part = active | (index < count)
        return played._replace(lengths=jnp.where(takes_part[:, None], played.lengths, 0))

    def tell(
        key: jax.Array,
        asked: Any,
        scored: Scored,
        injected: Scored,
        hp: HyperValues,
        due: jax.Array,
    ) -> tuple[Any, jax.Array]:
        not_injected = evolver.tell(key, asked, scored, hp), jnp.array(InjectionOutcome.DISCARDED)
        injecting = due & jnp.isfinite(injected.fitness)
        told: Any = select(injecting, inject(key, asked, scored, injected, hp), not_injected)
        return told

    def center(state: State) -> ActorParameters:
        return evolution.parameters(evolver.center(state.evolver), state.observations)

    def agent_policy(state: State) -> ActorParameters:
        return ActorParameters(state.agent.actor.weights, state.observations)

    def adopt(state: State, parameters: ActorParameters) -> State:
        agent = state.agent._replace(actor=fresh(parameters.weights))
        return State(evolution.init_at(parameters), agent, parameters.normalizer)

    return Learner(
        hyperparameters=config.defaults(),
        init=init,
        step=step,
        policy=center,
        second_policy=agent_policy,
        score=rollout.scorer(task, actor, split),
        adopt=adopt,
        description={"actor": actor.describe()},
        init_pool=off_policy.prefill,
        store=off_policy.store_recorded,
    )
