"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018).

The actor seeks reward and entropy. Two critics learn that soft value, Q - α·log π, and the lower
one counts. The temperature α holds the entropy near a target. `learners/off_policy.py` collects the
batches, and calls the two updates below.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from evosweep.agents import (
    COMMON_HYPERPARAMETERS,
    Agent,
    AgentConfig,
    AgentState,
    Average,
    Critics,
    Ensemble,
    Trained,
    fresh,
    minimize,
)
from evosweep.core.env import Env
from evosweep.core.learner import HyperValues, Metrics
from evosweep.core.settings import Hyperparameter
from evosweep.rl.networks import Weights
from evosweep.rl.replay import Batch

HYPERPARAMETERS = COMMON_HYPERPARAMETERS | {
    "tau": Hyperparameter(0.01, maximum=1),
    "actor_lr_factor": Hyperparameter(1.0),
    # Per action dimension. No distribution on [-1, 1] has more entropy than ln 2.
    "target_entropy": Hyperparameter(-1.0, minimum=-math.inf, maximum=math.log(2)),
}

# The temperature starts at 1. Beside rewards of 1 it would outweigh them for thousands of updates.
REWARD_SIZE = 10.0


class SoftCritic(NamedTuple):
    """The temperature is part of what the values mean, so it is kept and shared with them."""

    twins: Ensemble
    log_temperature: jax.Array


def build(config: AgentConfig, env: Env) -> Agent:
    actor = config.actor("tanh_gaussian", env)
    critics = Critics.of(config, actor, "sac")

    def init_critic(key: jax.Array) -> Trained:
        return fresh(SoftCritic(critics.init(key), jnp.zeros((), jnp.float32)))

    def update_critic(
        state: AgentState, batch: Batch, noise: jax.Array, hp: HyperValues, average: Average
    ) -> tuple[AgentState, Metrics]:
        """Both critics regress on r + γ·(min Q'(s', a') - α·log π(a'|s')), with a' from π.

        The temperature α falls while the entropy is above its target, and rises while it is below.
        """
        assert state.critic is not None
        log_temperature = state.critic.weights.log_temperature
        policy = actor.distributions(state.actor.weights, batch.next_obs)
        action, log_prob = policy.from_noise(noise)
        q_t = critics.cautious_value(
            state.critic.target.twins, batch.next_obs, action, hp["pessimism"]
        )
        v_t = q_t - jnp.exp(log_temperature) * log_prob
        target = batch.reward + batch.discount * v_t
        target_entropy = hp["target_entropy"] * actor.actions.dimensions

        def loss(weights: SoftCritic) -> tuple[jax.Array, Metrics]:
            error = critics.loss(weights.twins, batch.obs, batch.action, target)
            tuning = weights.log_temperature * (-log_prob - target_entropy)
            return error + tuning.mean(), {
                "critic_loss": error,
                "entropy": -log_prob.mean(),
                "temperature": jnp.exp(log_temperature),
            }

        critic, metrics = minimize(loss, state.critic, hp["lr"], hp["tau"], average)
        return state._replace(critic=critic), metrics

    def update_actor(
        state: AgentState, batch: Batch, noise: jax.Array, hp: HyperValues, average: Average
    ) -> tuple[AgentState, Metrics]:
        """The actor ascends min Q(s, a) - α·log π(a|s), through its sample a."""
        assert state.critic is not None
        twins, log_temperature = state.critic.weights

        def loss(weights: Weights) -> tuple[jax.Array, Metrics]:
            action, log_prob = actor.distributions(weights, batch.obs).from_noise(noise)
            q_tm1 = critics.cautious_value(twins, batch.obs, action, hp["pessimism"])
            value = (q_tm1 - jnp.exp(log_temperature) * log_prob).mean()
            return -value, {"actor_loss": -value}

        lr = hp["lr"] * hp["actor_lr_factor"]
        trained, metrics = minimize(loss, state.actor, lr, hp["tau"], average)
        return state._replace(actor=trained), metrics

    return Agent(actor, init_critic, update_critic, update_actor, REWARD_SIZE)
