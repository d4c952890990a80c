"""Networks, rollouts and advantages, for a reinforcement learner of your own.

Import it with `from evosweep import rl`. Its functions take the `env` that a learner's factory
gets, and work in a network's units. An observation is one float32 array. An action is the index of
an option (a vector of them for several choices), a flat vector in [-1, 1], or a pair of the two.
"""

# Only the names in `__all__` are public. The modules of this package serve the built-in learners.

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evosweep.core.axes import Split
from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.core.learner import Episodes, Metrics
from evosweep.core.settings import validate
from evosweep.rl import returns, rollout
from evosweep.rl.actor import Act, Actor, ActorConfig, ActorParameters
from evosweep.rl.networks import Activation, Memory, Weights
from evosweep.rl.rollout import Transition
from evosweep.rl.task import in_network_units

__all__ = [
    "Network",
    "Transition",
    "advantages",
    "collect",
    "play",
    "policy_network",
    "start",
    "value_network",
]


class Network(NamedTuple):
    """A network as two pure functions.

    Attributes:
        init: `key -> weights`.
        apply: `(weights, obs) -> output`, for one observation. Use `jax.vmap` for a batch.

    Examples:
        >>> critic = rl.value_network(env)
        >>> weights = critic.init(key)
    """

    init: Callable[[jax.Array], Weights]
    apply: Callable[[Weights, jax.Array], Any]


def policy_network(
    env: Env,
    hidden_sizes: Sequence[int] = (64, 64),
    activation: Activation = "tanh",
    pixels: bool = False,
) -> Network:
    """The network of PPO's policy. It keeps to an `action_mask`, and has convolutions for a grid.

    Args:
        env: The environment that it acts in.
        hidden_sizes: The dense layers.
        activation: `tanh`, `relu`, `elu` or `silu`.
        pixels: Whether large images are scaled and get strided convolutions, as PPO's do.

    Returns:
        A network whose output is a distribution, with the methods `sample(key)`, `mode()`,
            `log_prob(action)` and `entropy()`. Choices are categorical, and the rest is Gaussian.

    Examples:
        >>> actor = rl.policy_network(env, hidden_sizes=[32])
        >>> weights = actor.init(key)
        >>> act = lambda key, obs: actor.apply(weights, obs).sample(key)
    """
    actor = _actor(env, hidden_sizes, activation, pixels)

    def apply(weights: Weights, obs: jax.Array) -> Any:
        return actor.observe(ActorParameters(weights, None), obs, None)[0]

    return Network(lambda key: actor.init(key).weights, apply)


def value_network(
    env: Env,
    hidden_sizes: Sequence[int] = (64, 64),
    activation: Activation = "tanh",
    pixels: bool = False,
) -> Network:
    """The network of PPO's critic.

    Args:
        env: The environment whose observations it takes.
        hidden_sizes: The dense layers.
        activation: `tanh`, `relu`, `elu` or `silu`.
        pixels: As for `policy_network`.

    Returns:
        A network whose output is one number.

    Examples:
        >>> critic = rl.value_network(env)
        >>> value = functools.partial(critic.apply, critic.init(key))
    """
    actor = _actor(env, hidden_sizes, activation, pixels)
    critic = actor.critic()

    def apply(weights: Weights, obs: jax.Array) -> jax.Array:
        value: jax.Array = critic.apply(weights, actor.normalize(None, obs))[0][0]
        return value

    return Network(critic.init, apply)


def start(key: jax.Array, env: Env, count: int) -> rollout.Episode:
    """Begins an episode in each of several environments.

    Args:
        key: A random key.
        env: The environment.
        count: How many run side by side.

    Returns:
        The episodes in progress, which a learner keeps in its state for `collect`.

    Examples:
        >>> episodes = rl.start(key, env, 16)
    """
    return rollout.start_many(key, in_network_units(env), count)


def collect(
    key: jax.Array,
    env: Env,
    act: Callable[[jax.Array, jax.Array], Any],
    episodes: rollout.Episode,
    steps: int,
) -> tuple[rollout.Episode, Transition, Metrics]:
    """Takes steps in every environment. One whose episode ends begins the next.

    Args:
        key: A random key.
        env: The environment.
        act: `(key, obs) -> action`, for one observation.
        episodes: From `start`, or from the call before.
        steps: How many each environment takes.

    Returns:
        The episodes in progress, transitions of shape `[environments, steps]`, and metrics for a
            learner's `step` to return, among them `env_steps` and `episode_return`.

    Examples:
        >>> episodes, transitions, metrics = rl.collect(key, env, act, episodes, steps=32)
        >>> transitions.reward.shape
        (16, 32)
    """
    task = in_network_units(env)
    return rollout.collect(
        key, task, _ignoring_memory(act), episodes, steps, Split(), differentiable=True
    )


def advantages(
    transitions: Transition,
    values: jax.Array,
    next_values: jax.Array,
    discount: jax.Array | float,
    gae_lambda: jax.Array | float,
) -> jax.Array:
    """Generalized advantage estimates: Aₜ = δₜ + γλ·Aₜ₊₁, with δₜ = rₜ + γ·V(sₜ₊₁) - V(sₜ).

    The sum stops where an episode ends. V(sₜ₊₁) counts after a time limit, and not after
    termination. A step that diverged has an advantage of 0, and so spoils no earlier one.

    Args:
        transitions: From `collect`.
        values: Those of `transitions.obs`, of shape `[environments, steps]`.
        next_values: Those of `transitions.next_obs`.
        discount: γ.
        gae_lambda: λ.

    Returns:
        An advantage for each transition. Add `values` for the critic's targets.

    Examples:
        >>> values = jax.vmap(jax.vmap(value))
        >>> now, then = values(transitions.obs), values(transitions.next_obs)
        >>> rl.advantages(transitions, now, then, discount=0.99, gae_lambda=0.95).shape
        (16, 32)
    """
    shape = transitions.reward.shape
    if not values.shape == next_values.shape == shape:
        raise InputError(
            f"rl.advantages: expected values and next_values of shape {shape}, one for each "
            f"transition, got {values.shape} and {next_values.shape}."
        )
    reward = jnp.where(transitions.finite, transitions.reward, values)
    estimate = jax.vmap(returns.advantages, in_axes=(0, 0, 0, 0, 0, None, None))
    ends = transitions.terminated, transitions.done
    return estimate(reward, *ends, values, next_values, discount, gae_lambda)


def play(
    key: jax.Array, env: Env, act: Callable[[jax.Array, jax.Array], Any], episodes: int
) -> Episodes:
    """Plays whole episodes.

    Args:
        key: A random key. The same one gives every policy the same episodes.
        env: The environment.
        act: `(key, obs) -> action`, for one observation.
        episodes: How many.

    Returns:
        Their `returns`, `lengths` and `metrics`, for a learner's `score` to return.

    Examples:
        >>> greedy = lambda key, obs: actor.apply(weights, obs).mode()
        >>> rl.play(key, env, greedy, episodes=8).returns.shape
        (8,)
    """
    task, policy = in_network_units(env), _ignoring_memory(act)
    return jax.vmap(lambda key: rollout.play(key, task, policy))(jax.random.split(key, episodes))


def _actor(env: Env, hidden_sizes: Sequence[int], activation: Activation, pixels: bool) -> Actor:
    layers = {"hidden_sizes": hidden_sizes, "activation": activation}
    images = {"conv_channels": "auto" if pixels else [16], "scale_pixels": pixels}
    plain = {"layer_norm": False, "normalize_observations": False}
    config: ActorConfig = validate(ActorConfig, layers | images | plain)
    return config.actor("gaussian", env)


def _ignoring_memory(act: Callable[[jax.Array, jax.Array], Any]) -> Act:
    def with_memory(key: jax.Array, obs: jax.Array, memory: Memory) -> tuple[jax.Array, Memory]:
        return act(key, obs), memory

    return with_memory
