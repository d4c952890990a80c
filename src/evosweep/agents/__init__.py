"""Off-policy learning on a batch. An agent knows no environment step and no buffer.

One module per agent, found by the config's `learner.agent`. A module defines `HYPERPARAMETERS`
and `build(config, env) -> Agent`, which raises `InputError` if the actions do not suit it.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from pydantic import Field

from evosweep.core.errors import InputError
from evosweep.core.learner import HyperValues, Metrics, of_update
from evosweep.core.settings import Count, Fraction, Hyperparameter
from evosweep.rl import optimizer
from evosweep.rl.actor import Actor, ActorCriticConfig
from evosweep.rl.networks import Network, Weights
from evosweep.rl.replay import Batch

COMMON_HYPERPARAMETERS = {
    "lr": Hyperparameter(1e-3),
    "discount": Hyperparameter(0.99, maximum=1),
    "tau": Hyperparameter(0.005, maximum=1),
}


class AgentConfig(ActorCriticConfig):
    critics: Annotated[Count, Field(le=16)] = 2
    pessimism: Fraction = 1.0


class Trained(NamedTuple):
    """Weights, the slow copy of them that targets are computed with, and their optimizer."""

    weights: Any
    target: Any
    optimizer: optax.OptState


class AgentState(NamedTuple):
    actor: Trained
    critic: Trained | None  # none where the actor is its own critic


Average = Callable[[Any], Any]
"""Averages gradients and metrics over everyone who shares the weights that are being updated."""

Update = Callable[[AgentState, Batch, jax.Array, HyperValues, Average], tuple[AgentState, Metrics]]
"""One gradient step: `(state, batch, noise, hp, average) -> state, metrics`.

The observations are normalized. The noise is standard normal, with a row per transition.
"""


@dataclass(frozen=True)
class Agent:
    actor: Actor
    init_critic: Callable[[jax.Array], Trained | None]
    update_critic: Update
    update_actor: Update | None = None  # none where the actor is its own critic
    reward_size: float = 1.0  # what a typical reward is scaled to, where rewards are normalized


def fresh(weights: Any) -> Trained:
    return Trained(weights, weights, optimizer.init(weights))


def minimize(
    loss: Callable[[Any], tuple[jax.Array, Metrics]],
    trained: Trained,
    lr: jax.Array,
    tau: jax.Array,
    average: Average,
) -> tuple[Trained, Metrics]:
    """A step of Adam, after which the target moves the fraction `tau` toward the weights."""
    gradients, losses = average(jax.grad(loss, has_aux=True)(trained.weights))
    weights, state, taken = optimizer.descend_clipped(
        trained.weights, trained.optimizer, gradients, lr, optimizer.spike_norm(trained.optimizer)
    )
    target = jax.tree.map(lambda slow, fast: slow + tau * (fast - slow), trained.target, weights)
    return Trained(weights, target, state), of_update(losses, taken)


Ensemble = tuple[Weights, ...]


@dataclass(frozen=True)
class Critics:
    """A small ensemble of critics of continuous actions, as SAC and TD3 use it."""

    network: Network
    count: int

    @classmethod
    def of(cls, config: AgentConfig, actor: Actor, agent_name: str) -> "Critics":
        if actor.actions.choices:
            raise InputError(
                f"learner: {agent_name} needs continuous actions, and this environment's are "
                f"{'partly ' if actor.actions.dimensions else ''}discrete. {alternatives(actor)}"
            )
        network = config.critic(actor, extra_inputs=actor.actions.dimensions)
        if actor.trunk and not network.architecture.hidden_sizes:
            raise InputError(
                f"learner.hidden_sizes: {agent_name} needs a layer after learner.network, in which "
                f"its critics join the action with the module's features."
            )
        return cls(network, config.critics)

    def init(self, key: jax.Array) -> Ensemble:
        return tuple(map(self.network.init, jax.random.split(key, self.count)))

    def value(self, weights: Weights, obs: jax.Array, action: jax.Array) -> jax.Array:
        """One critic's value of each observation and action in a batch."""
        return jax.vmap(lambda o, a: self.network.apply(weights, o, extra=a)[0][0])(obs, action)

    def cautious_value(
        self, ensemble: Ensemble, obs: jax.Array, action: jax.Array, pessimism: jax.Array
    ) -> jax.Array:
        """mean Q + β·(min Q - mean Q): the lowest value for a pessimism β of 1, the mean for 0."""
        values = [self.value(weights, obs, action) for weights in ensemble]
        mean = sum(values) / self.count
        return mean + pessimism * (functools.reduce(jnp.minimum, values) - mean)

    def loss(
        self, ensemble: Ensemble, obs: jax.Array, action: jax.Array, target: jax.Array
    ) -> jax.Array:
        """The mean of (Q - y)² over the critics and the batch."""
        errors = [((self.value(weights, obs, action) - target) ** 2).mean() for weights in ensemble]
        return jnp.mean(jnp.array(errors))


def alternatives(actor: Actor) -> str:
    """The end of a refusal: the learners that can take this actor's actions."""
    if not actor.actions.choices:
        return "Use sac or td3 in its place."
    if len(actor.actions.choices) == 1 and not actor.actions.dimensions:
        return "Use learner=ppo, pqn, dqn or es, or an ERL learner with learner.agent=dqn."
    return "Use learner=ppo or es."
