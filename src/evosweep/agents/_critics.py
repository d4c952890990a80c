"""Twin critics of continuous actions, as SAC and TD3 use them."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from evosweep.agents import alternatives
from evosweep.core.errors import InputError
from evosweep.rl import losses
from evosweep.rl.actor import Actor
from evosweep.rl.networks import Network, Weights

Twins = tuple[Weights, Weights]


@dataclass(frozen=True)
class Critics:
    network: Network

    @classmethod
    def of(cls, actor: Actor, agent_name: str) -> "Critics":
        if actor.actions.choices:
            raise InputError(
                f"learner: {agent_name} needs continuous actions, and this environment's are "
                f"{'partly ' if actor.actions.dimensions else ''}discrete. {alternatives(actor)}"
            )
        if actor.trunk and not actor.architecture.hidden_sizes:
            raise InputError(
                f"learner.hidden_sizes: {agent_name} needs a layer after learner.network, in which "
                f"its critics join the action with the module's features."
            )
        return cls(actor.critic(extra_inputs=actor.actions.dimensions))

    def init(self, key: jax.Array) -> Twins:
        first, second = jax.random.split(key)
        return self.network.init(first), self.network.init(second)

    def value(self, weights: Weights, obs: jax.Array, action: jax.Array) -> jax.Array:
        """One critic's value of each observation and action in a batch."""
        return jax.vmap(lambda o, a: self.network.apply(weights, o, extra=a)[0][0])(obs, action)

    def lower_value(self, twins: Twins, obs: jax.Array, action: jax.Array) -> jax.Array:
        return jnp.minimum(*(self.value(weights, obs, action) for weights in twins))

    def loss(self, twins: Twins, obs: jax.Array, action: jax.Array, target: jax.Array) -> jax.Array:
        """The mean squared error of the two."""
        first, second = (self.value(weights, obs, action) for weights in twins)
        return losses.twin_error(first, second, target).mean()
