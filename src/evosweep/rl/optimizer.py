"""Adam with the learning rate as an argument of each step, so that it is never part of a state."""

from typing import Any

import jax
import optax

# On one flat vector, a step is a few fused loops instead of a few per leaf.
_ADAM = optax.flatten(optax.scale_by_adam())


def init(weights: Any) -> optax.OptState:
    return _ADAM.init(weights)


def descend(
    weights: Any, state: optax.OptState, gradients: Any, lr: jax.Array
) -> tuple[Any, optax.OptState]:
    directions, state = _ADAM.update(gradients, state)
    return jax.tree.map(lambda weight, d: weight - lr * d, weights, directions), state
