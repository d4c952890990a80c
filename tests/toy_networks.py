"""Flax modules for `learner.network`."""

import flax.linen as nn
import jax.numpy as jnp


class Residual(nn.Module):
    width: int = 4

    @nn.compact
    def __call__(self, obs):
        x = nn.Dense(self.width)(obs)
        return x + nn.Dense(self.width)(nn.gelu(nn.LayerNorm()(x)))


class Board(nn.Module):
    """For a dictionary with a grid: convolutions, pooling, and attention over the cells."""

    @nn.compact
    def __call__(self, obs):
        x = nn.leaky_relu(nn.Conv(4, (3, 2), strides=(1, 2))(obs["grid"]))
        x = nn.max_pool(x, (2, 2), padding="SAME") + nn.avg_pool(x, (3, 3), padding="SAME")
        cells = nn.GroupNorm(2)(nn.avg_pool(x, (2, 1), (2, 1))).reshape(-1, 4)
        cells = nn.RMSNorm()(cells + nn.MultiHeadDotProductAttention(2)(cells))
        return jnp.concatenate([nn.softplus(cells).mean(0), nn.gelu(obs["turn"], False)])


class Sorting(nn.Module):
    def __call__(self, obs):
        return jnp.sort(obs)


class Batched(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return nn.BatchNorm(use_running_average=True)(obs)


class Dropping(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return nn.Dropout(0.5, deterministic=False)(obs)


def function():
    return Residual()
