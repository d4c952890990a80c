"""A custom reinforcement learner: advantage actor-critic, made of the parts in `evosweep.rl`.

evosweep train learner=custom learner.factory=examples.actor_critic.make env=cartpole \
    'space.lr={low:1e-3,high:3e-2,scale:log}' population=4 steps_per_generation=20
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from evosweep import Env, Learner, rl


class State(NamedTuple):
    weights: dict
    optimizer: optax.OptState
    episodes: Any


def make(env: Env, num_envs: int = 16, rollout_length: int = 16) -> Learner:
    actor = rl.policy_network(env, hidden_sizes=[32])
    critic = rl.value_network(env, hidden_sizes=[32])

    def init(key: jax.Array, hp: Any) -> State:
        actor_key, critic_key, env_key = jax.random.split(key, 3)
        weights = {"actor": actor.init(actor_key), "critic": critic.init(critic_key)}
        return State(weights, optax.adam(hp["lr"]).init(weights), rl.start(env_key, env, num_envs))

    def loss(weights: dict, steps: rl.Transition, hp: Any) -> jax.Array:
        """-A·log π(a|s) - c·entropy for the actor, and (V(s) - target)² for the critic."""
        policy = jax.vmap(jax.vmap(partial(actor.apply, weights["actor"])))(steps.obs)
        value = jax.vmap(jax.vmap(partial(critic.apply, weights["critic"])))
        values, next_values = value(steps.obs), value(steps.next_obs)
        advantages = rl.advantages(steps, values, next_values, hp["discount"], hp["gae_lambda"])
        advantages, targets = jax.lax.stop_gradient((advantages, advantages + values))
        gain = advantages * policy.log_prob(steps.action) + hp["entropy_weight"] * policy.entropy()
        return jnp.mean((values - targets) ** 2 - gain)

    def step(key: jax.Array, state: State, hp: Any) -> tuple[State, dict]:
        def explore(key: jax.Array, obs: jax.Array) -> Any:
            return actor.apply(state.weights["actor"], obs).sample(key)

        episodes, steps, metrics = rl.collect(key, env, explore, state.episodes, rollout_length)
        gradients = jax.grad(loss)(state.weights, steps, hp)
        updates, optimizer = optax.adam(hp["lr"]).update(gradients, state.optimizer)
        return State(optax.apply_updates(state.weights, updates), optimizer, episodes), metrics

    def score(key: jax.Array, weights: dict, episodes: int) -> Any:
        return rl.play(key, env, lambda key, obs: actor.apply(weights, obs).mode(), episodes)

    return Learner(
        hyperparameters={"lr": 5e-3, "discount": 0.98, "gae_lambda": 0.9, "entropy_weight": 0.01},
        init=init,
        step=step,
        policy=lambda state: state.weights["actor"],
        score=score,
        # A clone goes on with its own episodes, or it would begin by repeating its parent's.
        inherit=lambda parent, own: parent._replace(episodes=own.episodes),
    )
