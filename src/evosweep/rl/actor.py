"""An actor: a network and the distribution that its outputs describe. Every policy is one."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import TypeAdapter, model_validator

from evosweep.core.arguments import Arguments
from evosweep.core.env import MASK, Env, Space
from evosweep.core.errors import InputError, suggest
from evosweep.core.settings import Count, Natural
from evosweep.core.trees import ravel
from evosweep.plugins import sources
from evosweep.rl import distributions, normalizer
from evosweep.rl.frames import FrameStack, framed
from evosweep.rl.images import Bounds, Images, as_grid, grids_in, large_grids, pixel_bounds
from evosweep.rl.kinds import DictKind, Kind, legal_options, mask_columns
from evosweep.rl.networks import (
    MAX_WEIGHTS,
    SMALL_GRID_CHANNELS,
    Architecture,
    Layers,
    Memory,
    Network,
    Trunk,
    Weights,
    naming_learner_keys,
)
from evosweep.rl.spaces import kind_of, read_space

Head = Literal["categorical", "gaussian", "tanh_gaussian", "deterministic", "q_values"]
Act = Callable[[jax.Array, jax.Array, Memory], tuple[jax.Array, Memory]]
"""`(key, obs, memory) -> action, memory`, in a network's units."""

LOG_STD_BOUNDS = (-10.0, 2.0)
INITIAL_STD = math.exp(-0.5)
DEFAULT_EXPLORATION = 0.1


class ActorParameters(NamedTuple):
    """All that an actor needs to act, so observation statistics travel with the weights."""

    weights: Weights
    normalizer: normalizer.Moments | None


@dataclass(frozen=True)
class Actor:
    """Attributes:
    head: How outputs become actions. Choices are categorical under all but `q_values`.
    observation_space: That of one frame. `observations` are stacks of `frame_stack` of them.
    masked: Whether it keeps to the observation's `action_mask`.
    privileged: The parts of a dictionary observation that only a critic sees.
    trunk: Imported when the network is first used, and not by describing or reading.
    images: The arrays of a frame that go through convolutions, unless it is a plain grid.
    pixels: The bounds of the arrays that are scaled to [0, 1] in place of being normalized.
    action_repeat: The environment's steps for which each of its actions holds.
    mixed: Whether it plays a game in which good play is random, and so has no greedy action.
    """

    head: Head
    architecture: Architecture
    observation_space: Space
    action_space: Space
    normalize_observations: bool
    memory_size: int = 0
    masked: bool = False
    privileged: tuple[str, ...] = ()
    trunk: Trunk | None = None
    images: Images = field(default_factory=dict)
    pixels: Bounds = field(default_factory=dict)
    frame_stack: int = 1
    action_repeat: int = 1
    mixed: bool = False

    @cached_property
    def stack(self) -> FrameStack:
        return FrameStack(self.observation_space, self.frame_stack)

    @cached_property
    def observations(self) -> Kind:
        return self.stack.kind

    @cached_property
    def visible(self) -> Kind:
        """A frame without its privileged parts."""
        if not self.privileged:
            return self.stack.frame
        assert isinstance(self.stack.frame, DictKind)
        return DictKind(self._without_privileged(self.stack.frame.parts))

    @cached_property
    def actions(self) -> Kind:
        return kind_of(self.action_space)

    @cached_property
    def network(self) -> Network:
        outputs = self.actions.outputs * (2 if self.head == "tanh_gaussian" else 1)
        shape = self.observations.feature_shape
        scale = 1.0 if self.head == "q_values" else 0.01
        network = Network(self.architecture, shape, outputs, scale, self.memory_size)
        if self.images or (self.frame_stack > 1 and not self.trunk):
            return dataclasses.replace(network, arrays=partial(self._arrays, self.visible))
        if not (self.trunk or self.privileged):
            return network

        def view(features: jax.Array) -> Any:
            parts = self.observations.by_part(features)
            return self._without_privileged(parts) if self.privileged else parts

        trunk = self.trunk.maker() if self.trunk else None
        return dataclasses.replace(network, view=view, trunk=trunk)

    @property
    def has_large_images(self) -> bool:
        """Their convolutions take several times their own memory, so batches should be small."""
        return bool(large_grids(self.observation_space, self.images))

    @cached_property
    def _mask_columns(self) -> slice | None:
        return mask_columns(self.observations, self.actions) if self.masked else None

    def _arrays(self, seen: Kind, features: jax.Array) -> list[jax.Array]:
        """Those that are `seen`: an image as a grid, and any other flat."""
        arrays = seen.flatten("obs", self.observations.by_part(features))
        images, leading = grids_in(self.observation_space, self.images), int(self.frame_stack > 1)
        return [
            as_grid(array, images[name] + leading) if name in images else array.ravel()
            for name, array in arrays.items()
        ]

    def _without_privileged(self, parts: Mapping[str, Any]) -> dict[str, Any]:
        return {name: part for name, part in parts.items() if name not in self.privileged}

    def init(self, key: jax.Array, std: float = INITIAL_STD) -> ActorParameters:
        weights = self.network.init(key)
        if self.head == "gaussian":
            weights["log_std"] = jnp.full(self.actions.dimensions, math.log(std), jnp.float32)
        return ActorParameters(weights, self.init_normalizer())

    def init_normalizer(self) -> normalizer.Moments | None:
        others = self.observations.arrays("obs").keys() - self.pixels.keys()
        is_needed = self.normalize_observations and others
        return normalizer.init(self.network.input_shape) if is_needed else None

    def critic(self, extra_inputs: int = 0) -> Network:
        """A network like the actor's that gives one value, and sees the privileged parts too."""
        view = self.observations.by_part if self.trunk else None
        arrays = partial(self._arrays, self.observations) if self.network.arrays else None
        network = dataclasses.replace(self.network, view=view, arrays=arrays)
        return dataclasses.replace(network, outputs=1, output_scale=1.0, extra_inputs=extra_inputs)

    def features(self, obs: Any) -> jax.Array:
        """Those of a frame in the environment's units, which needs no privileged part."""
        if not self.privileged:
            return self.stack.frame.features(obs)
        assert isinstance(self.stack.frame, DictKind)
        each = [
            jnp.zeros(part.feature_size) if name in self.privileged else part.features(obs[name])
            for name, part in self.stack.frame.parts.items()
        ]
        return ravel(each)

    def normalize(self, moments: normalizer.Moments | None, obs: jax.Array) -> jax.Array:
        """Leaves the action mask as it is."""
        normalized = normalizer.normalize(moments, obs)
        if self.pixels:
            raw, parts = map(self.observations.split_features, (obs, normalized))
            for name, (low, high) in self.pixels.items():
                parts[name] = (raw[name] - low) / (high - low)
            normalized = jnp.concatenate(list(parts.values()), -1)
        if self._mask_columns is None:
            return normalized
        is_mask = np.zeros(obs.shape[-1], bool)
        is_mask[self._mask_columns] = True
        return jnp.where(is_mask, obs, normalized)

    def distribution(
        self, weights: Weights, outputs: jax.Array, obs: jax.Array, hp: Mapping[str, Any] = {}
    ) -> Any:
        """What the network's outputs mean. `hp` says how much a deterministic actor explores."""

        def discrete(outputs: jax.Array) -> Any:
            if self.head == "q_values":
                return distributions.EpsilonGreedy(outputs, hp.get("epsilon", DEFAULT_EXPLORATION))
            return distributions.Categorical(outputs)

        def continuous(outputs: jax.Array) -> Any:
            if self.head == "gaussian":
                return distributions.Gaussian(outputs, weights["log_std"])
            if self.head == "tanh_gaussian":
                mean, log_std = jnp.split(outputs, 2, axis=-1)
                return distributions.TanhGaussian(mean, jnp.clip(log_std, *LOG_STD_BOUNDS))
            noise = hp.get("exploration_noise", DEFAULT_EXPLORATION)
            return distributions.Noisy(jnp.tanh(outputs), noise)

        legal = legal_options(obs, self._mask_columns)
        return self.actions.distribution(outputs, legal, discrete, continuous)

    def distributions(self, weights: Weights, normalized_obs: jax.Array) -> Any:
        """Those of a batch of observations, for an actor without memory."""
        outputs = jax.vmap(lambda obs: self.network.apply(weights, obs)[0])(normalized_obs)
        return self.distribution(weights, outputs, normalized_obs)

    def observe(
        self,
        parameters: ActorParameters,
        obs: jax.Array,
        memory: Memory,
        hp: Mapping[str, Any] = {},
    ) -> tuple[Any, Memory]:
        """The distribution over actions after one observation, and the new memory."""
        obs = self.normalize(parameters.normalizer, obs)
        outputs, memory = self.network.apply(parameters.weights, obs, memory)
        return self.distribution(parameters.weights, outputs, obs, hp), memory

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
            "observation_space": self.stack.frame.describe(as_action=False),
            "action_space": self.actions.describe(as_action=True),
            "normalize_observations": self.normalize_observations,
            "memory_size": self.memory_size,
            **({"masked": True} if self.masked else {}),
            **({"privileged": list(self.privileged)} if self.privileged else {}),
            **({"trunk": self.trunk.model_dump()} if self.trunk else {}),
            **({"images": dict(self.images)} if self.images else {}),
            **({"pixels": {k: list(x) for k, x in self.pixels.items()}} if self.pixels else {}),
            **({"frame_stack": self.frame_stack} if self.frame_stack > 1 else {}),
            **({"action_repeat": self.action_repeat} if self.action_repeat > 1 else {}),
            **({"mixed": True} if self.mixed else {}),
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
            masked=description.get("masked", False),
            privileged=tuple(description.get("privileged", ())),
            trunk=TypeAdapter(Trunk | None).validate_python(description.get("trunk")),
            images=TypeAdapter(dict[str, Natural]).validate_python(description.get("images", {})),
            pixels=TypeAdapter(Bounds).validate_python(description.get("pixels", {})),
            frame_stack=TypeAdapter(Count).validate_python(description.get("frame_stack", 1)),
            action_repeat=TypeAdapter(Count).validate_python(description.get("action_repeat", 1)),
            mixed=description.get("mixed", False),
        )


class ActorConfig(Architecture):
    """The settings that every reinforcement learner has for its actor."""

    normalize_observations: bool
    scale_pixels: bool = True
    privileged: tuple[str, ...] = ()
    network: str | None = None
    network_params: Arguments = Arguments()
    network_source: str | None = None  # filled in: a hash of that module's text

    @model_validator(mode="before")
    @classmethod
    def _hash_the_network(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Without importing it, which could start JAX before its devices are chosen."""
        network = given.get("network")
        if not isinstance(network, str):
            if network is None and given.get("network_params"):
                raise InputError(
                    "learner.network_params: there is no learner.network to take them."
                )
            return given
        with naming_learner_keys():
            return {**given, "network_source": sources.digest(Trunk(factory=network).files())}

    @model_validator(mode="after")
    def _check_network_params(self) -> Self:
        if names := self.network_params.unrecorded():
            raise InputError(
                f"learner.network_params.{names[0]}: a stored policy could not be loaded again, "
                f"since its record cannot hold this object. Give plain data or a function of a "
                f"module, or make the object in your network."
            )
        return self

    @property
    def trunk(self) -> Trunk | None:
        if self.network is None:
            return None
        return Trunk(factory=self.network, params=self.network_params, source=self.network_source)

    def actor(self, head: Head, env: Env, memory_size: int = 0) -> Actor:
        """Raises `InputError` if the settings or the head do not suit the environment."""
        observations, actions = kind_of(env.observation_space), kind_of(env.action_space)
        if head in ("tanh_gaussian", "deterministic") and not actions.bounded:
            raise InputError(
                f"learner: this learner's actions lie between two bounds, and this environment's "
                f"are {env.action_space}. Declare both bounds, or use learner=ppo."
            )
        self._check_privileged(env)
        env = framed(env)
        large = large_grids(env.stack.frame_space, env.images)
        layers = {name: getattr(self, name) for name in Architecture.model_fields}
        if self.conv_channels == "auto" and (self.trunk or not large):  # the same network
            layers["conv_channels"] = SMALL_GRID_CHANNELS
        actor = Actor(
            head if actions.dimensions or head == "q_values" else "categorical",
            Architecture(**layers),
            env.stack.frame_space,
            env.action_space,
            self.normalize_observations,
            memory_size,
            masked=mask_columns(observations, actions) is not None,
            privileged=tuple(sorted(set(self.privileged))),
            trunk=self.trunk,
            images={} if self.trunk else env.images,
            pixels=pixel_bounds(env.stack.frame_space, env.images) if self.scale_pixels else {},
            frame_stack=env.frame_stack,
            action_repeat=env.action_repeat,
            mixed=bool(env.game and env.game.needs_mixed_play),
        )
        network = actor.network
        weights = _checked_weights(network, "hidden_sizes")
        if actor.trunk:  # so that its mistakes show before the run's folder is made
            obs = jax.ShapeDtypeStruct(network.input_shape, "float32")
            jax.eval_shape(lambda w, x: network.apply(w, x, network.initial_memory()), weights, obs)
        return actor

    def _check_privileged(self, env: Env) -> None:
        if not self.privileged:
            return
        parts = env.observation_space
        if not isinstance(parts, Mapping):
            raise InputError(
                "learner.privileged: this environment's observation has no named parts."
            )
        for name in self.privileged:
            if name not in parts:
                hint = suggest(name, parts)
                raise InputError(f"learner.privileged: there is no part '{name}'. {hint}")
        if MASK in self.privileged:
            raise InputError(f"learner.privileged: the policy needs {MASK} to act.")
        if parts.keys() <= set(self.privileged):
            raise InputError("learner.privileged: the policy would have nothing left to see.")


class ActorCriticConfig(ActorConfig):
    """With the settings in which a critic differs from the actor."""

    critic_sizes: Layers | None = None
    critic_layer_norm: bool = False

    def critic(self, actor: Actor, extra_inputs: int = 0) -> Network:
        own = {
            "hidden_sizes": self.hidden_sizes if self.critic_sizes is None else self.critic_sizes,
            "layer_norm": self.layer_norm or self.critic_layer_norm,
        }
        architecture = actor.architecture.model_copy(update=own)
        network = dataclasses.replace(actor.critic(extra_inputs), architecture=architecture)
        if self.critic_sizes:
            _checked_weights(network, "critic_sizes")
        return network


def _checked_weights(network: Network, key: str) -> Weights:
    """Their shapes, unless they are too many."""
    weights: Weights = jax.eval_shape(network.init, jax.eval_shape(jax.random.key, 0))
    size = sum(leaf.size for leaf in jax.tree.leaves(weights))
    if size > MAX_WEIGHTS:
        raise InputError(
            f"learner.{key}: with conv_channels, memory_size and this environment, the number of "
            f"a network's weights is {size:,}, and the limit is {MAX_WEIGHTS:,}."
        )
    return weights
