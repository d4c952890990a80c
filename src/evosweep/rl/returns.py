"""Return estimators, for one environment's rollout. The caller maps them over a batch.

A name that ends in `_tm1` belongs to the observation that was acted on, and one in `_t` to what
followed.
"""

import chex
import jax
import jax.numpy as jnp


def td_target(
    r_t: jax.Array, terminated_t: jax.Array, v_t: jax.Array, discount: jax.Array | float
) -> jax.Array:
    """rₜ + γ·vₜ, where vₜ is the value of the true next observation, or 0 after termination."""
    return r_t + discount * jnp.where(terminated_t, 0, v_t)


def advantages(
    r_t: jax.Array,
    terminated_t: jax.Array,
    done_t: jax.Array,
    v_tm1: jax.Array,
    v_t: jax.Array,
    discount: jax.Array | float,
    gae_lambda: jax.Array | float,
) -> jax.Array:
    """Generalized advantage estimates (Schulman et al. 2016): Aₜ = δₜ + γλ·Aₜ₊₁.

    Truncation bootstraps from `v_t` and termination does not. Both end the sum, since the next
    step belongs to another episode.
    """
    chex.assert_rank([r_t, terminated_t, done_t, v_tm1, v_t], 1)
    delta_t = td_target(r_t, terminated_t, v_t, discount) - v_tm1
    decay_t = jnp.where(done_t, 0, discount * gae_lambda)

    def look_back(
        later: jax.Array, step: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        delta, decay = step
        advantage = delta + decay * later
        return advantage, advantage

    return jax.lax.scan(look_back, jnp.zeros(()), (delta_t, decay_t), reverse=True)[1]


def lambda_returns(
    r_t: jax.Array,
    terminated_t: jax.Array,
    done_t: jax.Array,
    v_t: jax.Array,
    discount: jax.Array | float,
    trace_decay: jax.Array | float,
) -> jax.Array:
    """Gₜ = rₜ + γ·((1 - λ)·vₜ + λ·Gₜ₊₁). Where an episode or the rollout ends, λ is 0."""
    v_tm1 = jnp.roll(v_t, 1)  # the first step's of an episode is wrong, and cancels out
    return v_tm1 + advantages(r_t, terminated_t, done_t, v_tm1, v_t, discount, trace_decay)


def running_returns(
    so_far: jax.Array, r_t: jax.Array, done_t: jax.Array, discount: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Gₜ = γ·Gₜ₋₁ + rₜ within each episode: the value to carry on with, and every Gₜ."""
    chex.assert_rank([r_t, done_t], 1)

    def add(total: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        reward, done = step
        total = discount * total + reward
        return jnp.where(done, 0, total), total

    return jax.lax.scan(add, so_far, (r_t, done_t))
