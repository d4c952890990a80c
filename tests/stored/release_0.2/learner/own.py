"""A JAX learner of the user's own."""

import jax
import jax.numpy as jnp

import evosweep


def descent():
    """Gradient descent on the squares of 16 numbers."""
    return evosweep.Learner(
        hyperparameters={"lr": 0.01},
        init=lambda key, hp: jax.random.normal(key, (16,)),
        step=lambda key, x, hp: (x - hp["lr"] * 2 * x, {"env_steps": 1}),
        policy=lambda x: {"kernel": x},
        score=lambda key, policy, n: jnp.full(n, -jnp.sum(policy["kernel"] ** 2)),
    )
