"""Starting every member from another run's policy, which `init_policy` names."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from evosweep.core.errors import InputError, blaming
from evosweep.core.learner import HyperValues, Learner, Pool, State
from evosweep.policy.acting import as_tree
from evosweep.policy.loaded import actor_of, check_suits
from evosweep.record.policy import read_policy
from evosweep.rl.actor import Actor


def starting_from(source: str, learner: Learner) -> Learner:
    """The learner whose members begin with that policy, and with all else as they would have."""
    path, adopt = Path(source).expanduser(), learner.adopt
    with blaming("init_policy"):
        if adopt is None:
            raise InputError("the learner has no `adopt`, with which to take a policy in.")
        description, weights = read_policy(path)
        if "actor" in description and "actor" in learner.description:
            _check_alike(path, actor_of(path, description), actor_of(path, learner.description))

    def init(key: jax.Array, hp: HyperValues, *pool: Pool) -> State:
        state = learner.init(key, hp, *pool)
        with blaming("init_policy"):
            parameters = as_tree(learner.policy(state), weights)
        return adopt(state, parameters)

    return dataclasses.replace(learner, init=init)


def _check_alike(path: Path, theirs: Actor, ours: Actor) -> None:
    """Arrays of the right shapes would still mean something else under another activation."""
    check_suits(theirs, ours)
    if theirs.head != ours.head:
        raise InputError(
            f"{path} holds a {theirs.head} policy, but this learner trains a {ours.head} one."
        )
    if theirs.images != ours.images:
        raise InputError(
            f"{path} takes {_layout(theirs)}, but this run takes {_layout(ours)}. Start from a "
            f"policy that was trained on observations with the same axes, dtype and bounds."
        )
    there, here = _settings(theirs), _settings(ours)
    if needed := [f"learner.{k}={json.dumps(v)}" for k, v in there.items() if v != here[k]]:
        overrides = " ".join(text.replace(" ", "").replace('"', "") for text in needed)
        raise InputError(f"{path} has another network. Train with {overrides}")


def _layout(actor: Actor) -> str:
    images = [f"{name} as an image with its height on axis {x}" for name, x in actor.images.items()]
    if images:
        return " and ".join(images)
    if len(actor.observations.feature_shape) == 3:
        return "obs as a grid of (height, width, channels)"
    return "no part of the observation as an image"


def _settings(actor: Actor) -> Mapping[str, Any]:
    return actor.architecture.model_dump() | {
        "normalize_observations": actor.normalize_observations,
        "memory_size": actor.memory_size,
        "privileged": actor.privileged,
        "network": actor.trunk and actor.trunk.factory,
        "network_params": actor.trunk.params.record if actor.trunk else {},
    }
