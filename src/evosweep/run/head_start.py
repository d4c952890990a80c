"""What new members start from in place of random weights: `init_policy` and `demonstrations`."""

import dataclasses
import json
import logging
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from evosweep.config.schema import Config
from evosweep.core.env import Env
from evosweep.core.errors import InputError, blaming
from evosweep.core.keys import Purpose, derive
from evosweep.core.learner import HyperValues, Learner, Parameters, Pool, State
from evosweep.core.trees import by_path
from evosweep.engine import compiler
from evosweep.policy.acting import as_tree
from evosweep.policy.loaded import actor_of, check_suits
from evosweep.record.arrays import Arrays, digest_of, read_episodes
from evosweep.record.policy import policy_digest, read_start
from evosweep.rl import demonstrations
from evosweep.rl.actor import INITIAL_STD, Actor
from evosweep.rl.rollout import Transition
from evosweep.rl.task import Task

logger = logging.getLogger(__name__)

_DATA = "demonstrations.data"


def has_init_policy(config: Config) -> bool:
    """Whether it is still there as recorded. A run that has a checkpoint does without it."""
    try:
        digest = policy_digest(Path(str(config.init_policy)).expanduser())
    except InputError:
        return False
    return digest == config.init_policy_digest


def recorded_steps(config: Config) -> Arrays | None:
    """The demonstrations, if they are still there as recorded."""
    shown = config.demonstrations
    try:
        arrays = read_episodes(shown.data) if shown.data else None
    except InputError:
        return None
    return arrays if arrays and digest_of(arrays) == shown.digest else None


def missing(config: Config) -> dict[str, str]:
    """The sources that are gone or have changed, by key."""
    gone = {"init_policy": config.init_policy and not has_init_policy(config)}
    gone[_DATA] = config.demonstrations.data and not recorded_steps(config)
    sources = {"init_policy": config.init_policy, _DATA: config.demonstrations.data}
    return {key: str(source) for key, source in sources.items() if gone[key]}


@dataclasses.dataclass(frozen=True)
class HeadStart:
    """It reads and clones once, for the learners of all widths.

    Attributes:
        build: Makes one of those.
        mesh: The run's devices. A job that only tells its shapes has none, and does not clone.
    """

    config: Config
    task: Env | None
    build: Callable[[], Learner]
    mesh: Mesh | None

    def given_to(self, learner: Learner) -> Learner:
        """The learner whose members begin with those weights, and all else as they would have."""
        weights, adopt = self._weights, learner.adopt
        if not (weights and adopt):
            return learner

        def init(key: jax.Array, hp: HyperValues, *pool: Pool) -> State:
            state = learner.init(key, hp, *pool)
            return adopt(state, self._with(learner.policy(state), weights))

        return dataclasses.replace(learner, init=init)

    def transitions(self) -> Iterable[Transition]:
        if not (self._steps and self.config.demonstrations.fill_buffer):
            return ()
        assert isinstance(self.task, Task)
        room, metrics = dict(self.config.learner)["buffer_size"], [*self.task.terms.values()]
        with blaming(_DATA):
            if (count := demonstrations.count_of(self._steps)) > room:
                raise InputError(f"its {count:,} steps do not fit into learner.buffer_size={room}.")
            return demonstrations.transitions(self._steps, self._actor, metrics)

    @cached_property
    def _learner(self) -> Learner:
        return self.build()

    @cached_property
    def _steps(self) -> Arrays | None:
        return recorded_steps(self.config)

    @cached_property
    def _actor(self) -> Actor:
        return actor_of(Path(), self._learner.description)

    @cached_property
    def _weights(self) -> Mapping[str, Any]:
        config, weights = self.config, self._given_weights()
        if not self._steps:
            return weights
        with blaming(_DATA):
            steps = demonstrations.steps_in(self._steps, self._actor)
        if self._learner.store:
            self.transitions()  # for its mistakes, before anything is written
        if self.mesh is None or not (updates := config.demonstrations.cloning_updates):
            return weights
        logger.info("Cloning %s recorded steps.", f"{len(steps.time):,}")
        init_key, key = jax.random.split(derive(config.seed, Purpose.CLONING))
        first = self._actor.init(init_key, dict(config.learner).get("initial_std", INITIAL_STD))
        start = self._with(first, weights)
        jit = partial(compiler.jit, mesh=self.mesh, numerics=config.numerics)
        cloned = demonstrations.cloned(key, self._actor, start, steps, updates, jit)
        return by_path(jax.device_get(cloned))

    def _given_weights(self) -> Mapping[str, np.ndarray]:
        if not (self.config.init_policy and has_init_policy(self.config)):
            return {}
        path, learner = Path(self.config.init_policy).expanduser(), self._learner
        with blaming("init_policy"):
            if learner.adopt is None:
                raise InputError("the learner has no `adopt`, with which to take a policy in.")
            description, weights = read_start(path)
            if "actor" in description and "actor" in learner.description:
                _check_alike(path, actor_of(path, description), actor_of(path, learner.description))
            if not weights:
                raise InputError(f"{path} holds no arrays.")
            for name in (name for name, x in weights.items() if not np.isfinite(x).all()):
                raise InputError(f"the array '{name}' of {path} is not finite.")
        return weights

    def _with(self, own: Parameters, weights: Mapping[str, Any]) -> Parameters:
        """A run's policy replaces all arrays, and a file those that it names."""
        is_whole = Path(self.config.init_policy or "").expanduser().is_dir() and weights
        with blaming("init_policy"):
            return as_tree(own, weights if is_whole else {**by_path(own), **weights})


def _check_alike(path: Path, theirs: Actor, ours: Actor) -> None:
    """Arrays of the right shapes would still mean something else under another activation."""
    check_suits(theirs, ours)
    if theirs.head != ours.head:
        raise InputError(
            f"{path} holds a {theirs.head} policy, but this learner trains a {ours.head} one."
        )
    if theirs.frame_stack != ours.frame_stack:
        raise InputError(
            f"{path} sees other frames. Train with env.frame_stack={theirs.frame_stack}"
        )
    if theirs.images != ours.images:
        raise InputError(
            f"{path} takes {_layout(theirs)}, but this run takes {_layout(ours)}. Start from a "
            f"policy that was trained on observations with the same axes, dtype and bounds. "
            f"For one that took no images from JAX, env.find_jax_images=false will do."
        )
    there, here = _settings(theirs), _settings(ours)
    needed = [f"learner.{k}={json.dumps(v)}" for k, v in there.items() if v != here[k]]
    if needed:
        overrides = " ".join(text.replace(" ", "").replace('"', "") for text in needed)
        raise InputError(f"{path} has another network. Train with {overrides}")


def _layout(actor: Actor) -> str:
    images = [f"{name} as an image with its height on axis {x}" for name, x in actor.images.items()]
    if images:
        return " and ".join(images)
    if len(actor.stack.frame.feature_shape) == 3:
        return "obs as a grid of (height, width, channels)"
    return "no part of the observation as an image"


def _settings(actor: Actor) -> Mapping[str, Any]:
    return actor.architecture.model_dump() | {
        "normalize_observations": actor.normalize_observations,
        "scale_pixels": bool(actor.pixels),
        "memory_size": actor.memory_size,
        "privileged": actor.privileged,
        "network": actor.trunk and actor.trunk.factory,
        "network_params": actor.trunk.params.record if actor.trunk else {},
    }
