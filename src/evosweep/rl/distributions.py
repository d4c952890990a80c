"""Distributions over one action, in a network's units. Each works on the last axis.

An option that is not legal has a logit, or a value, of -∞.
"""

import itertools
import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Categorical(NamedTuple):
    logits: jax.Array

    def mode(self) -> jax.Array:
        return self.logits.argmax(-1)

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.categorical(key, self.logits)

    def log_prob(self, action: jax.Array) -> jax.Array:
        # Not `log_softmax`, whose sum XLA's CPU back end makes a tenth of PPO's whole time.
        return pick(self.logits, action) - jax.nn.logsumexp(self.logits, -1)

    def entropy(self) -> jax.Array:
        log_p = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(log_p) * jnp.where(log_p == -jnp.inf, 0, log_p)).sum(-1)


class Gaussian(NamedTuple):
    """Independent normal dimensions. The environment clips what falls outside its bounds."""

    mean: jax.Array
    log_std: jax.Array

    def mode(self) -> jax.Array:
        return self.mean

    def sample(self, key: jax.Array) -> jax.Array:
        return self.mean + jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape)

    def log_prob(self, action: jax.Array) -> jax.Array:
        noise = (action - self.mean) * jnp.exp(-self.log_std)
        return -(0.5 * noise**2 + self.log_std + _HALF_LOG_TWO_PI).sum(-1)

    def entropy(self) -> jax.Array:
        return (0.5 + _HALF_LOG_TWO_PI + self.log_std).sum(-1)


class TanhGaussian(NamedTuple):
    """a = tanh(u) with u normal, so log p(a) = log p(u) - Σ log(1 - tanh²u)."""

    mean: jax.Array
    log_std: jax.Array

    def mode(self) -> jax.Array:
        return jnp.tanh(self.mean)

    def sample(self, key: jax.Array) -> jax.Array:
        return jnp.tanh(Gaussian(*self).sample(key))

    def from_noise(self, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The action that standard normal noise leads to, and its log-probability."""
        raw = self.mean + jnp.exp(self.log_std) * noise
        log_prob = -(0.5 * noise**2 + self.log_std + _HALF_LOG_TWO_PI).sum(-1)
        return jnp.tanh(raw), log_prob - _log_tanh_slope(raw)

    def log_prob(self, action: jax.Array) -> jax.Array:
        raw = jnp.arctanh(jnp.clip(action, -1 + 1e-6, 1 - 1e-6))
        return Gaussian(*self).log_prob(raw) - _log_tanh_slope(raw)


class Noisy(NamedTuple):
    """A deterministic action that explores with clipped normal noise."""

    action: jax.Array
    noise: jax.Array | float

    def mode(self) -> jax.Array:
        return self.action

    def sample(self, key: jax.Array) -> jax.Array:
        return jnp.clip(self.action + self.noise * jax.random.normal(key, self.action.shape), -1, 1)


class EpsilonGreedy(NamedTuple):
    """The action of the highest value, or with probability `epsilon` any legal action."""

    values: jax.Array
    epsilon: jax.Array | float

    def mode(self) -> jax.Array:
        return self.values.argmax(-1)

    def sample(self, key: jax.Array) -> jax.Array:
        return self._categorical().sample(key)

    def log_prob(self, action: jax.Array) -> jax.Array:
        return self._categorical().log_prob(action)

    def _categorical(self) -> Categorical:
        legal = self.values != -jnp.inf
        greedy = jax.nn.one_hot(self.mode(), legal.shape[-1])
        share = self.epsilon / legal.sum(-1, keepdims=True)
        log_p = jnp.log((1 - self.epsilon) * greedy + share)
        return Categorical(jnp.where(legal, log_p, -jnp.inf))


class Uniform(NamedTuple):
    """Over [-1, 1] in each dimension."""

    like: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, self.like.shape, minval=-1, maxval=1)


class Independent(NamedTuple):
    """Several choices, each made on its own. They lie on the last axis of an action."""

    each: Categorical

    def mode(self) -> jax.Array:
        return self.each.mode()

    def sample(self, key: jax.Array) -> jax.Array:
        return self.each.sample(key)

    def log_prob(self, action: jax.Array) -> jax.Array:
        return self.each.log_prob(action).sum(-1)

    def entropy(self) -> jax.Array:
        return self.each.entropy().sum(-1)


class Mixed(NamedTuple):
    """Over pairs of a discrete and a continuous action, which are independent."""

    discrete: Any
    continuous: Any

    def mode(self) -> tuple[jax.Array, jax.Array]:
        return self.discrete.mode(), self.continuous.mode()

    def sample(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        first, second = jax.random.split(key)
        return self.discrete.sample(first), self.continuous.sample(second)

    def log_prob(self, action: tuple[jax.Array, jax.Array]) -> Any:
        return self.discrete.log_prob(action[0]) + self.continuous.log_prob(action[1])

    def entropy(self) -> Any:
        return self.discrete.entropy() + self.continuous.entropy()


def by_choice(outputs: jax.Array, choices: tuple[int, ...], legal: jax.Array | None) -> jax.Array:
    """The outputs of all options as `[..., options]`, or as `[..., choices, options]` for several.

    A choice with no legal option, as at the end of a game, keeps them all, so that nothing is NaN.
    """

    def arranged(flat: jax.Array, fill: float) -> jax.Array:
        if len(choices) == 1:
            return flat
        if len(set(choices)) == 1:
            return flat.reshape(*flat.shape[:-1], len(choices), -1)
        pieces = jnp.split(flat, list(itertools.accumulate(choices[:-1])), axis=-1)
        batch = [(0, 0)] * (flat.ndim - 1)
        widths = ([*batch, (0, max(choices) - count)] for count in choices)
        pad = partial(jnp.pad, constant_values=fill)
        return jnp.stack(list(map(pad, pieces, widths)), axis=-2)

    logits = arranged(outputs, -jnp.inf)
    if legal is None:
        return logits
    legal = arranged(legal.astype(jnp.float32), 0) > 0
    return jnp.where(legal | ~legal.any(-1, keepdims=True), logits, -jnp.inf)


def pick(per_action: jax.Array, action: jax.Array) -> jax.Array:
    """The entry of each action. A mask, because the gradient of a gather is a slow scatter."""
    taken = action[..., None] == jnp.arange(per_action.shape[-1])
    return jnp.where(taken, per_action, 0).sum(-1)


def _log_tanh_slope(raw: jax.Array) -> jax.Array:
    """Σ log(1 - tanh²u), in a form that stays finite where tanh rounds to ±1."""
    return (2 * (math.log(2) - raw - jax.nn.softplus(-2 * raw))).sum(-1)
