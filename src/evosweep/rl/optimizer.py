"""Adam with the learning rate as an argument of each step, so that it is never part of a state."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from evosweep.core.trees import ravel, select

SPIKE = 30.0  # times the usual norm of the gradient
_SECOND_MOMENT_DECAY = 0.999

# On one flat vector, a step is a few fused loops instead of a few per leaf.
_ADAM = optax.flatten(optax.scale_by_adam(b2=_SECOND_MOMENT_DECAY))


def init(weights: Any) -> optax.OptState:
    return _ADAM.init(weights)


def descend(
    weights: Any, state: optax.OptState, gradients: Any, lr: jax.Array
) -> tuple[Any, optax.OptState]:
    directions, state = _ADAM.update(gradients, state)
    return jax.tree.map(lambda weight, d: weight - lr * d, weights, directions), state


def descend_clipped(
    weights: Any, state: optax.OptState, gradients: Any, lr: jax.Array, max_norm: jax.Array
) -> tuple[Any, optax.OptState, jax.Array]:
    """`descend` on gradients of at most that norm. If they are not finite, nothing changes.

    Returns:
        The weights, the state, and whether the step was taken.
    """
    norm = jnp.linalg.norm(ravel(gradients))  # one reduction, and Adam needs that vector anyway
    shrink, finite = jnp.minimum(1, max_norm / (norm + 1e-12)), jnp.isfinite(norm)
    stepped = descend(weights, state, optax.tree.scale(shrink, gradients), lr)
    weights, state = select(finite, stepped, (weights, state))
    return weights, state, finite


def decayed(weights: Any, rate: jax.Array) -> Any:
    """Shrinks the matrices, as AdamW does. Biases and scales stay."""
    return jax.tree.map(lambda x: x * (1 - rate) if x.ndim > 1 else x, weights)


def spike_norm(state: Any) -> jax.Array:
    """`SPIKE` times the root mean square of recent gradients' norms, or no limit before any.

    One gradient far above that would fill Adam's second moment, and stall it for many thousands of
    steps. A lasting change of scale still comes through, since the limit grows with every step.
    """
    weight = 1 - _SECOND_MOMENT_DECAY ** state.count.astype(jnp.float32)
    squares = state.nu.sum()
    return jnp.where(squares > 0, SPIKE * jnp.sqrt(squares / weight), jnp.inf)
