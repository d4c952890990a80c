"""The settings that every reinforcement learner has for its actor."""

from collections.abc import Mapping
from typing import Any, Self

import jax
from pydantic import model_validator

from evosweep.core.arguments import Arguments
from evosweep.core.env import Env
from evosweep.core.errors import InputError, suggest
from evosweep.plugins import sources
from evosweep.rl import limits, masks
from evosweep.rl.actor import Actor, Head
from evosweep.rl.networks import Architecture
from evosweep.rl.spaces import kind_of
from evosweep.rl.trunk import Trunk, naming_learner_keys


class ActorConfig(Architecture):
    normalize_observations: bool
    privileged: tuple[str, ...] = ()
    network: str | None = None
    network_params: Arguments = Arguments()
    network_source: str | None = None  # filled in: a hash of that module's text

    @model_validator(mode="before")
    @classmethod
    def _hash_the_network(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Without importing it, which could start JAX before its devices are chosen."""
        if not isinstance(network := given.get("network"), str):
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
        actor = Actor(
            head if actions.dimensions or head == "q_values" else "categorical",
            Architecture(**{name: getattr(self, name) for name in Architecture.model_fields}),
            env.observation_space,
            env.action_space,
            self.normalize_observations,
            memory_size,
            masked=masks.mask_columns(observations, actions) is not None,
            privileged=tuple(sorted(set(self.privileged))),
            trunk=self.trunk,
            images={} if self.trunk else getattr(env, "images", {}),
        )
        network = actor.network
        weights = jax.eval_shape(network.init, jax.eval_shape(jax.random.key, 0))
        if actor.trunk:  # so that its mistakes show before the run's folder is made
            obs = jax.ShapeDtypeStruct(network.input_shape, "float32")
            jax.eval_shape(lambda w, x: network.apply(w, x, network.initial_memory()), weights, obs)
        limits.check_size(
            "learner.hidden_sizes: with conv_channels, memory_size and this environment, the "
            "number of a network's weights",
            sum(leaf.size for leaf in jax.tree.leaves(weights)),
            limits.MAX_WEIGHTS,
        )
        return actor

    def _check_privileged(self, env: Env) -> None:
        if not self.privileged:
            return
        if not isinstance(parts := env.observation_space, Mapping):
            raise InputError(
                "learner.privileged: this environment's observation has no named parts."
            )
        for name in self.privileged:
            if name not in parts:
                hint = suggest(name, parts)
                raise InputError(f"learner.privileged: there is no part '{name}'. {hint}")
        if masks.MASK in self.privileged:
            raise InputError(f"learner.privileged: the policy needs {masks.MASK} to act.")
        if parts.keys() <= set(self.privileged):
            raise InputError("learner.privileged: the policy would have nothing left to see.")
