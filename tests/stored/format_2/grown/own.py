"""A JAX learner whose first member diverges, so that the population has grown by generation 2."""

import jax
import jax.numpy as jnp

import evosweep


def descent():
    """Gradient descent on the squares of 16 numbers. Rates from 0.009 give NaN."""

    def step(key, x, hp):
        return jnp.where(hp["lr"] < 0.009, x - hp["lr"] * 2 * x, jnp.nan), {"env_steps": 1}

    return evosweep.Learner(
        hyperparameters={"lr": 0.01},
        init=lambda key, hp: jax.random.normal(key, (16,)),
        step=step,
        policy=lambda x: {"kernel": x},
        score=lambda key, policy, n: jnp.full(n, -jnp.sum(policy["kernel"] ** 2)),
    )
