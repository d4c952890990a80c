"""SAC, TD3 or DQN on a replay buffer that the whole population fills.

A random policy fills the buffer first. Then, in every step, each member

1. collects `num_envs × rollout_length` transitions with its exploring policy,
2. stores them, together with every other member's,
3. makes `updates` updates, each of the critic and then of the actor, on batches from the buffer.

The three algorithms differ only in their losses. Those are the agent, such as `agents/sac.py`.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
from pydantic import Field, model_validator

from evosweep import agents
from evosweep.agents import Agent, AgentConfig, AgentState, Average, fresh
from evosweep.core.axes import Split, from_all_members
from evosweep.core.learner import HyperValues, Learner, Max, Metrics, Sum, added, repeat
from evosweep.core.settings import Count, Hyperparameter, Natural
from evosweep.core.trees import all_finite
from evosweep.learners import (
    MAX_SEARCHED_COUNT,
    MAX_TRANSITIONS,
    BatchSize,
    LearnerConfig,
    check_size,
)
from evosweep.plugins.modules import find_module
from evosweep.rl import normalizer, replay, rollout
from evosweep.rl.actor import ActorParameters
from evosweep.rl.replay import Buffer
from evosweep.rl.task import Task

LONGEST_HOLD = 64  # steps for which a random action is repeated, as exploration begins
MAX_BUFFER_SIZE = 2**30  # a place in it, plus the rows of one step, must fit in 32 bits
CRITIC_STEPS_PER_ACTOR_STEP = 2
MAX_N_STEP = 1000
_PREFILL_ENVS = 16
_PREFILL_FEATURES = 2**20  # at a time, since they take more memory than the frames that are kept


class ReplayConfig(AgentConfig, LearnerConfig):
    """The settings that the hybrids have too."""

    agent: str
    updates: Natural | Literal["per_step"]
    batch_size: BatchSize
    buffer_size: Annotated[Count, Field(le=MAX_BUFFER_SIZE)]
    prefill_steps: Annotated[Natural, Field(le=MAX_TRANSITIONS)]
    normalize_rewards: bool = False
    n_step: Annotated[Count, Field(le=MAX_N_STEP)] = 1

    def learns_from_rewards(self) -> bool:
        return True

    def agent_hyperparameters(self) -> dict[str, Hyperparameter]:
        return dict(find_module(agents, self.agent, "learner.agent").HYPERPARAMETERS)

    def searchable_settings(self) -> dict[str, Hyperparameter]:
        settings = {}
        if self.updates != "per_step":
            settings["updates"] = Hyperparameter(self.updates, maximum=MAX_SEARCHED_COUNT, kind=int)
        if "actor_lr_factor" in self.agent_hyperparameters():  # so it has critics
            settings["pessimism"] = Hyperparameter(self.pessimism, maximum=1)
        return settings

    def update_count(self, env_steps: Any, hp: HyperValues) -> Any:
        """How many updates go with that many collected steps."""
        if "updates" in hp:
            return hp["updates"].astype(jnp.int32)
        return env_steps if self.updates == "per_step" else self.updates


class Config(ReplayConfig):
    num_envs: BatchSize
    rollout_length: Count
    exploration_steps: Natural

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
    off_policy = OffPolicy(config, task)
    actor = off_policy.agent.actor

    def init(key: jax.Array, hp: HyperValues, buffer: Buffer) -> State:
        agent_key, env_key = jax.random.split(key)
        memory = jnp.asarray(rollout.NOTHING_HELD) if config.exploration_steps else None
        episodes = rollout.start_many(env_key, task.for_member(hp), config.num_envs, memory)
        return State(off_policy.init_agent(agent_key), off_policy.init_normalizer(buffer), episodes)

    def step(
        key: jax.Array, state: State, hp: HyperValues, buffer: Buffer, clock: jax.Array
    ) -> tuple[State, Buffer, Metrics]:
        """Explores, and adds the transitions to the buffer. `learn` follows."""
        collect_key, _ = jax.random.split(key)
        act = actor.exploring(_policy(state), hp)
        if config.exploration_steps:
            over = clock * (config.num_envs * config.rollout_length / config.exploration_steps)
            left = jnp.maximum(1 - over, 0)
            act = rollout.with_held_actions(act, task, left, LONGEST_HOLD**left)
        episodes, steps, collected = rollout.collect(
            collect_key, task.for_member(hp), act, state.episodes, config.rollout_length, split
        )
        diverged = rollout.diverged(steps)
        buffer = off_policy.store(buffer, steps, ~diverged, goes_on=True)
        observations = normalizer.track(state.observations, steps.obs, ~diverged)
        metrics = {**collected, "buffer_size": Max(buffer.size)}
        return State(state.agent, observations, episodes), buffer, metrics

    def learn(
        key: jax.Array, state: State, hp: HyperValues, buffer: Buffer
    ) -> tuple[State, Metrics]:
        _, train_key = jax.random.split(key)
        updates = config.update_count(config.num_envs * config.rollout_length, hp)
        agent, losses = off_policy.train(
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
        init_pool=off_policy.prefill,
        store=off_policy.store_recorded,
        learn=learn,
        hand_over=replay.end_episodes,
    )


def _policy(state: State) -> ActorParameters:
    return ActorParameters(state.agent.actor.weights, state.observations)


@dataclass(frozen=True)
class OffPolicy:
    """An agent on the population's replay buffer. The hybrids use it too."""

    config: ReplayConfig
    task: Task

    @cached_property
    def agent(self) -> Agent:
        module = find_module(agents, self.config.agent, "learner.agent")
        agent: Agent = module.build(self.config, self.task)
        return agent

    @cached_property
    def _packing(self) -> replay.Packing:
        task = self.task
        return replay.Packing(task.stack, task.dtypes, self.agent.actor.actions, len(task.terms))

    @cached_property
    def _prefill_shape(self) -> tuple[int, int, int]:
        """How many rollouts it takes, in how many environments, and of which length."""
        envs = math.gcd(self.config.prefill_steps, _PREFILL_ENVS)
        steps = self.config.prefill_steps // envs
        most = min(steps, _PREFILL_FEATURES // (envs * self.agent.actor.observations.feature_size))
        length = next((n for n in range(most, 1, -1) if steps % n == 0), 1)
        return steps // length, envs, length

    def prefill(self, key: jax.Array) -> tuple[Buffer, int]:
        """A buffer with a random policy's transitions, and their number."""
        act, buffer = rollout.random_policy(self.task), self._packing.empty(self.config.buffer_size)
        if self.config.normalize_rewards:
            scale = normalizer.init_reward_scale(1 + self._packing.terms)
            buffer = buffer._replace(reward_scale=scale)
        rollouts, envs, length = self._prefill_shape
        if not rollouts:
            return buffer, 0

        def fill(carry: tuple[Buffer, rollout.Episode], key: jax.Array) -> tuple[Any, None]:
            episodes, steps, _ = rollout.collect(key, self.task, act, carry[1], length, Split())
            packed = self._packing.pack(steps, ~rollout.diverged(steps), goes_on=True)
            return (self._add(carry[0], packed), episodes), None

        keys = jax.random.split(key, 1 + rollouts)
        episodes = rollout.start_many(keys[0], self.task, envs * self.task.seats)
        (buffer, _), _ = jax.lax.scan(fill, (buffer, episodes), keys[1:])
        # After a resume without the buffer, episodes under way have no steps among these.
        return replay.end_episodes(buffer), self.config.prefill_steps

    def init_normalizer(self, prefilled: Buffer) -> normalizer.Moments | None:
        def track(moments: normalizer.Moments | None, places: jax.Array) -> tuple[Any, None]:
            obs = self._packing.observations(prefilled, places)
            return normalizer.track(moments, obs, replay.is_valid(prefilled, places)), None

        rollouts, envs, length = self._prefill_shape
        places = jnp.arange(self.config.prefill_steps).reshape(rollouts, envs * length)
        return jax.lax.scan(track, self.agent.actor.init_normalizer(), places)[0]

    def init_agent(self, key: jax.Array) -> AgentState:
        actor_key, critic_key = jax.random.split(key)
        weights = self.agent.actor.init(actor_key).weights
        return AgentState(agents.fresh(weights), self.agent.init_critic(critic_key))

    def store(
        self, buffer: Buffer, steps: rollout.Transition, where: jax.Array, goes_on: bool = False
    ) -> Buffer:
        """Adds this member's transitions and every other's, so all get the same buffer.

        Args:
            goes_on: Whether they continue those that were stored last. Whole episodes do not.
        """
        packed = self._packing.pack(steps, where, goes_on)
        return self._add(buffer, jax.tree.map(from_all_members, packed))

    def store_recorded(self, buffer: Buffer, steps: rollout.Transition) -> Buffer:
        """An n-step return ends where one call's steps do."""
        packed = self._packing.pack(steps, steps.finite, goes_on=False)
        return replay.end_episodes(self._add(buffer, packed))

    def train(
        self,
        key: jax.Array,
        state: AgentState,
        moments: normalizer.Moments | None,
        buffer: Buffer,
        hp: HyperValues,
        updates: Any,
        split: Split,
        average_critic: Average | None = None,
    ) -> tuple[AgentState, Metrics]:
        """Makes `updates` updates, a number that may be traced.

        Args:
            split: Shares out each batch.
            average_critic: For a critic that is shared more widely than the actor.
        """
        hp = self.config.with_settings(hp)
        agent = self.agent
        critic_steps = CRITIC_STEPS_PER_ACTOR_STEP if agent.update_actor else 1
        size, actions = self.config.batch_size, agent.actor.actions.outputs
        place_key, noise_key = jax.random.split(key)

        def load(places: jax.Array) -> replay.Batch:
            weigh = partial(self._training_reward, buffer.reward_scale, hp)
            batch = self._packing.batch(buffer, places, self.config.n_step, hp["discount"], weigh)
            return batch._replace(
                obs=agent.actor.normalize(moments, batch.obs),
                next_obs=agent.actor.normalize(moments, batch.next_obs),
            )

        def update(index: Any, state: AgentState) -> tuple[AgentState, Metrics]:
            """The critic's steps, each on a batch of its own, then the actor's on the last."""
            places = replay.draw(jax.random.fold_in(place_key, index), buffer, (size, critic_steps))
            noise_shape = size, critic_steps + 1, actions
            noise = jax.random.normal(jax.random.fold_in(noise_key, index), noise_shape)
            places, noise = split.share((places, noise))
            metrics: Metrics = {}
            for i in range(critic_steps):
                batch = load(places[:, i])
                state, new = agent.update_critic(
                    state, batch, noise[:, i], hp, average_critic or split.mean
                )
                metrics = added(metrics, new)
            if agent.update_actor is None:
                return state, metrics
            state, new = agent.update_actor(state, batch, noise[:, -1], hp, split.mean)
            return state, added(metrics, new)

        state, totals = repeat(update, state, updates)
        return _diverging_together(state), totals

    def _add(self, buffer: Buffer, steps: replay.Steps) -> Buffer:
        if buffer.reward_scale is not None:
            rewards = self._packing.rewards_in(jax.lax.collapse(steps.rows, 0, 2))
            scale = normalizer.update_reward_scale(buffer.reward_scale, rewards)
            buffer = buffer._replace(reward_scale=scale)
        return replay.add(buffer, steps)

    def _training_reward(
        self, scale: normalizer.RewardScale | None, hp: HyperValues, rewards: jax.Array
    ) -> jax.Array:
        """What a member learns from: the task's reward and the terms, under its own weights."""
        terms = rewards[..., 1:] if self.task.terms else None
        reward = self.task.training_reward(rewards[..., 0], terms, hp)
        if scale is None:
            return reward
        typical = normalizer.typical_sum(scale, self.task.weights(hp))
        return reward * (self.agent.reward_size / typical)


def _diverging_together(state: AgentState) -> AgentState:
    """With a critic of NaN, an actor would skip every update and yet live on to be inherited."""
    if state.critic is None:
        return state
    finite = all_finite(state.critic.weights)
    weights = jax.tree.map(lambda x: jnp.where(finite, x, jnp.nan), state.actor.weights)
    return state._replace(actor=state.actor._replace(weights=weights))
