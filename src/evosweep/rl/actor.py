"""An actor: a network and the distribution that its outputs describe. Every policy is one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from pydantic import TypeAdapter

from evosweep.core.env import Space
from evosweep.core.settings import Natural
from evosweep.rl import distributions, normalizer
from evosweep.rl.networks import Architecture, Memory, Network, Weights
from evosweep.rl.spaces import kind_of, read_space
from evosweep.rl.spaces.kind import Kind

Head = Literal["categorical", "gaussian", "tanh_gaussian", "deterministic", "q_values"]
Act = Callable[[jax.Array, jax.Array, Memory], tuple[jax.Array, Memory]]
"""`(key, obs, memory) -> action, memory`, in a network's units."""

LOG_STD_BOUNDS = (-10.0, 2.0)
DEFAULT_EXPLORATION = 0.1


class ActorParameters(NamedTuple):
    """All that an actor needs to act, so observation statistics travel with the weights."""

    weights: Weights
    normalizer: normalizer.Moments | None


@dataclass(frozen=True)
class Actor:
    head: Head
    architecture: Architecture
    observation_space: Space
    action_space: Space
    normalize_observations: bool
    memory_size: int = 0

    @cached_property
    def observations(self) -> Kind:
        return kind_of(self.observation_space)

    @cached_property
    def actions(self) -> Kind:
        return kind_of(self.action_space)

    @cached_property
    def network(self) -> Network:
        outputs = self.actions.outputs * (2 if self.head == "tanh_gaussian" else 1)
        shape = self.observations.feature_shape
        scale = 1.0 if self.head == "q_values" else 0.01
        return Network(self.architecture, shape, outputs, scale, self.memory_size)

    def init(self, key: jax.Array) -> ActorParameters:
        weights = self.network.init(key)
        if self.head == "gaussian":
            weights["log_std"] = jnp.full(self.network.outputs, -0.5, jnp.float32)
        return ActorParameters(weights, self.init_normalizer())

    def init_normalizer(self) -> normalizer.Moments | None:
        return normalizer.init(self.network.input_shape) if self.normalize_observations else None

    def distribution(self, weights: Weights, outputs: jax.Array, hp: Mapping[str, Any] = {}) -> Any:
        """What the network's outputs mean. `hp` says how much a deterministic actor explores."""
        match self.head:
            case "categorical":
                return distributions.Categorical(outputs)
            case "gaussian":
                return distributions.Gaussian(outputs, weights["log_std"])
            case "tanh_gaussian":
                mean, log_std = jnp.split(outputs, 2, axis=-1)
                return distributions.TanhGaussian(mean, jnp.clip(log_std, *LOG_STD_BOUNDS))
            case "deterministic":
                noise = hp.get("exploration_noise", DEFAULT_EXPLORATION)
                return distributions.Noisy(jnp.tanh(outputs), noise)
            case "q_values":
                return distributions.EpsilonGreedy(outputs, hp.get("epsilon", DEFAULT_EXPLORATION))

    def distributions(self, weights: Weights, normalized_obs: jax.Array) -> Any:
        """Those of a batch of observations, for an actor without memory."""
        outputs = jax.vmap(lambda obs: self.network.apply(weights, obs)[0])(normalized_obs)
        return self.distribution(weights, outputs)

    def observe(
        self,
        parameters: ActorParameters,
        obs: jax.Array,
        memory: Memory,
        hp: Mapping[str, Any] = {},
    ) -> tuple[Any, Memory]:
        """The distribution over actions after one observation, and the new memory."""
        obs = normalizer.normalize(parameters.normalizer, obs)
        outputs, memory = self.network.apply(parameters.weights, obs, memory)
        return self.distribution(parameters.weights, outputs, hp), memory

    def greedy(self, parameters: ActorParameters) -> Act:
        def act(key: jax.Array, obs: jax.Array, memory: Memory) -> tuple[jax.Array, Memory]:
            distribution, memory = self.observe(parameters, obs, memory)
            return distribution.mode(), memory

        return act

    def exploring(self, parameters: ActorParameters, hp: Mapping[str, Any]) -> Act:
        def act(key: jax.Array, obs: jax.Array, memory: Memory) -> tuple[jax.Array, Memory]:
            distribution, memory = self.observe(parameters, obs, memory, hp)
            return distribution.sample(key), memory

        return act

    def describe(self) -> dict[str, Any]:
        """The actor as JSON, from which `from_description` builds it again."""
        return {
            "head": self.head,
            "architecture": self.architecture.model_dump(mode="json"),
            "observation_space": self.observations.describe(as_action=False),
            "action_space": self.actions.describe(as_action=True),
            "normalize_observations": self.normalize_observations,
            "memory_size": self.memory_size,
        }

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "Actor":
        return cls(
            head=TypeAdapter(Head).validate_python(description["head"]),
            architecture=Architecture.model_validate(description["architecture"]),
            observation_space=read_space(description["observation_space"]),
            action_space=read_space(description["action_space"]),
            normalize_observations=description["normalize_observations"],
            memory_size=TypeAdapter(Natural).validate_python(description["memory_size"]),
        )
