"""The losses and targets of the learners, each for one transition. They broadcast over a batch.

As in `returns`, a name that ends in `_tm1` belongs to the observation that was acted on, and one
that ends in `_t` to the next. Callers take the mean, and hold targets constant.
"""

import jax
import jax.numpy as jnp

from evosweep.rl.distributions import pick


def clipped_surrogate(log_ratio: jax.Array, advantage: jax.Array, clip: jax.Array) -> jax.Array:
    """-min(ρA, clip(ρ, 1 ± ε)·A), with ρ = π/π_old (Schulman et al. 2017)."""
    ratio = jnp.exp(log_ratio)
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def approximate_kl(log_ratio: jax.Array) -> jax.Array:
    """ρ - 1 - log ρ, whose mean over actions from π_old is KL(π_old ‖ π)."""
    return jnp.exp(log_ratio) - 1 - log_ratio


def half_squared_error(value: jax.Array, target: jax.Array) -> jax.Array:
    """(v - y)² / 2."""
    return 0.5 * (value - target) ** 2


def twin_error(first: jax.Array, second: jax.Array, target: jax.Array) -> jax.Array:
    """((Q₁ - y)² + (Q₂ - y)²) / 2."""
    return half_squared_error(first, target) + half_squared_error(second, target)


def soft_value(q: jax.Array, log_prob: jax.Array, log_temperature: jax.Array) -> jax.Array:
    """Q(s, a) - α·log π(a|s), whose mean over actions from π is the soft value of s."""
    return q - jnp.exp(log_temperature) * log_prob


def temperature_loss(
    log_temperature: jax.Array, log_prob: jax.Array, target_entropy: jax.Array
) -> jax.Array:
    """log α·(-log π(a|s) - H̄): α falls while the entropy is above its target H̄."""
    return log_temperature * (-log_prob - target_entropy)


def smoothed_action(
    action: jax.Array, noise: jax.Array, scale: jax.Array, limit: jax.Array
) -> jax.Array:
    """clip(a + clip(σ·ε, ±c), ±1), for standard normal ε (Fujimoto et al. 2018)."""
    return jnp.clip(action + jnp.clip(scale * noise, -limit, limit), -1, 1)


def double_q_value(online_q_t: jax.Array, target_q_t: jax.Array) -> jax.Array:
    """Q'(s', argmax Q(s', ·)) (van Hasselt et al. 2016)."""
    return pick(target_q_t, online_q_t.argmax(-1))
