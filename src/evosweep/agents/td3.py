"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018)."""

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
    fresh,
    minimize,
)
from evosweep.core.env import Env
from evosweep.core.learner import HyperValues, Metrics
from evosweep.core.settings import Hyperparameter
from evosweep.rl.networks import Weights
from evosweep.rl.replay import Batch

HYPERPARAMETERS = COMMON_HYPERPARAMETERS | {
    "actor_lr_factor": Hyperparameter(1.0),
    "exploration_noise": Hyperparameter(0.1),
    "target_noise": Hyperparameter(0.2),
    "target_noise_clip": Hyperparameter(0.5),
}


def build(config: AgentConfig, env: Env) -> Agent:
    actor = config.actor("deterministic", env)
    critics = Critics.of(config, actor, "td3")

    def act(weights: Weights, obs: jax.Array) -> jax.Array:
        return actor.distributions(weights, obs).mode()

    def update_critic(
        state: AgentState, batch: Batch, noise: jax.Array, hp: HyperValues, average: Average
    ) -> tuple[AgentState, Metrics]:
        """Both critics regress on r + γ·min Q'(s', π'(s') + clipped noise)."""
        assert state.critic is not None
        greedy, limit = act(state.actor.target, batch.next_obs), hp["target_noise_clip"]
        smoothing = jnp.clip(hp["target_noise"] * noise, -limit, limit)
        next_action = jnp.clip(greedy + smoothing, -1, 1)
        v_t = critics.cautious_value(
            state.critic.target, batch.next_obs, next_action, hp["pessimism"]
        )
        target = batch.reward + batch.discount * v_t

        def loss(ensemble: Ensemble) -> tuple[jax.Array, Metrics]:
            error = critics.loss(ensemble, batch.obs, batch.action, target)
            return error, {"critic_loss": error}

        critic, metrics = minimize(loss, state.critic, hp["lr"], hp["tau"], average)
        return state._replace(critic=critic), metrics

    def update_actor(
        state: AgentState, batch: Batch, noise: jax.Array, hp: HyperValues, average: Average
    ) -> tuple[AgentState, Metrics]:
        """The actor ascends Q₁(s, π(s))."""
        assert state.critic is not None
        first_critic = state.critic.weights[0]

        def loss(weights: Weights) -> tuple[jax.Array, Metrics]:
            value = critics.value(first_critic, batch.obs, act(weights, batch.obs)).mean()
            return -value, {"actor_loss": -value}

        lr = hp["lr"] * hp["actor_lr_factor"]
        trained, metrics = minimize(loss, state.actor, lr, hp["tau"], average)
        return state._replace(actor=trained), metrics

    return Agent(actor, lambda key: fresh(critics.init(key)), update_critic, update_actor)
