"""A custom learner: regression on few noisy points, with its learning rate and weight decay tuned.

evosweep train learner=custom learner.factory=examples.supervised.make \
    'space.lr={low:1e-4,high:1e-1,scale:log}' 'space.weight_decay={low:1e-3,high:10,scale:log}'
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from evosweep import Learner

FEATURES = 4


class State(NamedTuple):
    weights: dict
    optimizer: optax.OptState


def examples(key: jax.Array, count: int, noise: float) -> tuple[jax.Array, jax.Array]:
    x_key, noise_key = jax.random.split(key)
    x = jax.random.normal(x_key, (count, FEATURES))
    return x, jnp.sin(x[:, 0]) + x[:, 1] / 2 + noise * jax.random.normal(noise_key, (count,))


def loss(weights: dict, x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.mean((jnp.tanh(x @ weights["hidden"]) @ weights["output"] - y) ** 2)


def make(points: int = 64, noise: float = 0.3, width: int = 64) -> Learner:
    training_set = examples(jax.random.key(0), points, noise)

    def optimizer(hp: Any) -> optax.GradientTransformation:
        """Made anew from `hp` in every step, so that no value is kept in the state."""
        return optax.adamw(hp["lr"], weight_decay=hp["weight_decay"])

    def init(key: jax.Array, hp: Any) -> State:
        weights = {"hidden": jax.random.normal(key, (FEATURES, width)), "output": jnp.zeros(width)}
        return State(weights, optimizer(hp).init(weights))

    def step(key: jax.Array, state: State, hp: Any) -> tuple[State, dict]:
        value, gradients = jax.value_and_grad(loss)(state.weights, *training_set)
        updates, optimizer_state = optimizer(hp).update(gradients, state.optimizer, state.weights)
        return State(optax.apply_updates(state.weights, updates), optimizer_state), {"loss": value}

    def score(key: jax.Array, weights: dict, episodes: int) -> jax.Array:
        """An episode is a batch of unseen examples. Higher is better."""
        batches = jax.vmap(lambda key: examples(key, 32, noise))(jax.random.split(key, episodes))
        return -jax.vmap(loss, in_axes=(None, 0, 0))(weights, *batches)

    return Learner(
        hyperparameters={"lr": 1e-3, "weight_decay": 0.01},
        init=init,
        step=step,
        policy=lambda state: state.weights,
        score=score,
        adopt=lambda state, weights: state._replace(weights=weights),
    )
