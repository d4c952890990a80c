"""SAC, TD3 or DQN on a replay buffer that the whole population fills.

One step collects `num_envs × rollout_length` transitions and makes `updates` updates.
"""

from typing import NamedTuple, Self

import jax
from pydantic import model_validator

from evosweep.agents import AgentState, fresh
from evosweep.core.axes import Split
from evosweep.core.learner import HyperValues, Learner, Max, Metrics, Sum
from evosweep.core.settings import Count, Hyperparameter
from evosweep.learners import LearnerConfig
from evosweep.learners._replay import ReplayConfig, Trainer
from evosweep.rl import normalizer, rollout
from evosweep.rl.actor import ActorParameters
from evosweep.rl.limits import MAX_TRANSITIONS, BatchSize, check_size
from evosweep.rl.replay import Buffer
from evosweep.rl.task import Task


class Config(ReplayConfig, LearnerConfig):
    num_envs: BatchSize
    rollout_length: Count

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        batch = self.num_envs * self.rollout_length
        check_size("learner.num_envs × learner.rollout_length", batch, MAX_TRANSITIONS)
        return self

    def hyperparameters(self) -> dict[str, Hyperparameter]:
        return self.agent_hyperparameters()

    def most_env_steps(self, steps: int, episode_length: int) -> int:
        return self.prefill_steps + steps * self.num_envs * self.rollout_length

    def lasting_episodes(self) -> int:
        return self.num_envs

    def batches(self) -> dict[str, int]:
        return {"num_envs": self.num_envs, "batch_size": self.batch_size}


class State(NamedTuple):
    agent: AgentState
    observations: normalizer.Moments | None
    episodes: rollout.Episode


def build(config: Config, task: Task, split: Split) -> Learner:
    trainer = Trainer(config, task)
    actor = trainer.agent.actor
    updates = config.update_count(config.num_envs * config.rollout_length)

    def init(key: jax.Array, hp: HyperValues, buffer: Buffer) -> State:
        agent_key, env_key = jax.random.split(key)
        episodes = rollout.start_many(env_key, task, config.num_envs)
        return State(trainer.init_agent(agent_key), trainer.init_normalizer(buffer), episodes)

    def step(
        key: jax.Array, state: State, hp: HyperValues, buffer: Buffer, clock: jax.Array
    ) -> tuple[State, Buffer, Metrics]:
        collect_key, _ = jax.random.split(key)
        act = actor.exploring(_policy(state), hp)
        episodes, steps, collected = rollout.collect(
            collect_key, task, act, state.episodes, config.rollout_length, split
        )
        diverged = rollout.diverged(steps)
        buffer = trainer.retract(
            buffer, state.episodes, diverged[:, 0], config.rollout_length, clock
        )
        buffer = trainer.store(buffer, steps, ~diverged)
        observations = normalizer.track(state.observations, steps.obs, ~diverged)
        metrics = {**collected, "buffer_size": Max(buffer.size)}
        return State(state.agent, observations, episodes), buffer, metrics

    def learn(
        key: jax.Array, state: State, hp: HyperValues, buffer: Buffer
    ) -> tuple[State, Metrics]:
        _, train_key = jax.random.split(key)
        agent, losses = trainer.train(
            train_key, state.agent, state.observations, buffer, hp, updates, split
        )
        return state._replace(agent=agent), {**losses, "updates": Sum(updates)}

    def adopt(state: State, parameters: ActorParameters) -> State:
        agent = state.agent._replace(actor=fresh(parameters.weights))
        return State(agent, parameters.normalizer, state.episodes)

    return Learner(
        hyperparameters=config.defaults(),
        init=init,
        step=step,
        policy=_policy,
        score=rollout.scorer(task, actor, split),
        inherit=lambda parent, own: parent._replace(episodes=own.episodes),
        adopt=adopt,
        description={"actor": actor.describe()},
        init_pool=trainer.prefill,
        learn=learn,
    )


def _policy(state: State) -> ActorParameters:
    return ActorParameters(state.agent.actor.weights, state.observations)
