"""Double deep Q-learning (van Hasselt et al. 2016). The network of values is the actor."""

import jax
import jax.numpy as jnp

from evosweep.agents import (
    COMMON_HYPERPARAMETERS,
    Agent,
    AgentConfig,
    AgentState,
    Average,
    alternatives,
    minimize,
)
from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.core.learner import HyperValues, Metrics
from evosweep.core.settings import Hyperparameter
from evosweep.rl.actor import Actor
from evosweep.rl.distributions import pick
from evosweep.rl.networks import Weights
from evosweep.rl.replay import Batch

HYPERPARAMETERS = COMMON_HYPERPARAMETERS | {"epsilon": Hyperparameter(0.1, maximum=1)}


def check_one_choice(actor: Actor, learner_name: str) -> None:
    if actor.actions.dimensions or len(actor.actions.choices) > 1:
        raise InputError(
            f"learner: {learner_name} needs discrete actions that are one choice, and this "
            f"environment's are {actor.action_space}. {alternatives(actor)}"
        )


def build(config: AgentConfig, env: Env) -> Agent:
    actor = config.actor("q_values", env)
    check_one_choice(actor, "dqn")
    if config.critic_sizes is not None:
        raise InputError("learner.critic_sizes: dqn has one network. Set learner.hidden_sizes.")

    def values(weights: Weights, obs: jax.Array) -> jax.Array:
        return jnp.asarray(actor.distributions(weights, obs).values)

    def update_critic(
        state: AgentState, batch: Batch, noise: jax.Array, hp: HyperValues, average: Average
    ) -> tuple[AgentState, Metrics]:
        """Q regresses on r + γ·Q'(s', argmax Q(s', ·)).

        The error is squared. The Huber loss would play down the rare steps that end an episode.
        """
        online, target, _ = state.actor
        online_q_t, target_q_t = values(online, batch.next_obs), values(target, batch.next_obs)
        v_t = pick(target_q_t, online_q_t.argmax(-1))
        y = batch.reward + batch.discount * v_t

        def loss(weights: Weights) -> tuple[jax.Array, Metrics]:
            q_tm1 = pick(values(weights, batch.obs), batch.action)
            error = (0.5 * (q_tm1 - y) ** 2).mean()
            return error, {"critic_loss": error}

        trained, metrics = minimize(loss, state.actor, hp["lr"], hp["tau"], average)
        return state._replace(actor=trained), metrics

    return Agent(actor, lambda key: None, update_critic)
