"""Double deep Q-learning (van Hasselt et al. 2016). The network of values is the actor."""

import jax
import jax.numpy as jnp
import optax

from evosweep.agents import COMMON_HYPERPARAMETERS, Agent, AgentState, Average, descend
from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.core.learner import HyperValues
from evosweep.core.metrics import Metrics
from evosweep.core.settings import Hyperparameter
from evosweep.rl.actor_config import ActorConfig
from evosweep.rl.distributions import pick
from evosweep.rl.networks import Weights
from evosweep.rl.replay import Batch
from evosweep.rl.returns import td_target

HYPERPARAMETERS = COMMON_HYPERPARAMETERS | {"epsilon": Hyperparameter(0.1, maximum=1)}


def build(config: ActorConfig, env: Env) -> Agent:
    actor = config.actor("q_values", env)
    if actor.actions.dimensions:
        raise InputError(
            "learner: dqn needs discrete actions, and this environment's are continuous. "
            "Use sac or td3 in its place."
        )

    def values(weights: Weights, obs: jax.Array) -> jax.Array:
        return jnp.asarray(actor.distributions(weights, obs).values)

    def update_critic(
        state: AgentState, batch: Batch, noise: jax.Array, hp: HyperValues, average: Average
    ) -> tuple[AgentState, Metrics]:
        """Q regresses on r + γ·Q'(s', argmax Q(s', ·)).

        The error is squared. The Huber loss would play down the rare steps that end an episode.
        """
        next_action = values(state.actor.weights, batch.next_obs).argmax(-1)
        v_t = pick(values(state.actor.target, batch.next_obs), next_action)
        target = td_target(batch.reward, batch.terminated, v_t, hp["discount"])

        def critic_loss(weights: Weights) -> jax.Array:
            return optax.l2_loss(pick(values(weights, batch.obs), batch.action), target).mean()

        loss, gradients = average(jax.value_and_grad(critic_loss)(state.actor.weights))
        trained = descend(state.actor, gradients, hp["lr"], hp["tau"])
        return state._replace(actor=trained), {"critic_loss": loss}

    return Agent(actor, lambda key: None, update_critic)
