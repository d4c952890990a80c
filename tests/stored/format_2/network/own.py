"""A network of the user's own."""

import flax.linen as nn


class Residual(nn.Module):
    width: int = 4

    @nn.compact
    def __call__(self, obs):
        x = nn.Dense(self.width)(obs)
        return x + nn.Dense(self.width)(nn.gelu(nn.LayerNorm()(x)))
