"""An actor of each kind, with random weights, saved as a run saves its champion."""

import dataclasses

import jax
import numpy as np

from evosweep import Box, Discrete
from evosweep.core.env import MultiBinary, MultiDiscrete
from evosweep.core.trees import by_path
from evosweep.record.files import write_together
from evosweep.record.policy import policy_files
from evosweep.rl.actor import Actor
from evosweep.rl.networks import Architecture

VECTOR = Box(-np.inf, np.inf, (3,))
TORQUES = Box([-2, 0], [2, 5])
PARTS = {"speed": Box(-1, 1, ()), "map": {"room": Discrete(4), "walls": Box(0, 1, (2, 2))}}
DIALS = MultiDiscrete([3, 2], start=[-1, 5])
CONTROLS = {"dials": DIALS, "arm": (TORQUES, MultiBinary(2)), "gear": Discrete(4, start=1)}


def actor(head, observations=VECTOR, actions=TORQUES, normalize=True, memory=0, **changes):
    layers = dict(hidden_sizes=(8, 8), activation="tanh", layer_norm=False, conv_channels=(4, 3))
    return Actor(head, Architecture(**layers | changes), observations, actions, normalize, memory)


KINDS = {
    "categorical": actor("categorical", actions=Discrete(3)),
    "gaussian": actor("gaussian", activation="elu"),
    "tanh_gaussian": actor("tanh_gaussian", normalize=False, activation="relu", layer_norm=True),
    "deterministic": actor("deterministic", actions=Box(-1, 3, (2, 2)), activation="silu"),
    "q_values": actor("q_values", Discrete(5), Discrete(4), normalize=False, hidden_sizes=()),
    "grid": actor("categorical", Box(0, 1, (6, 7, 2)), Discrete(3), activation="relu"),
    "dictionary": actor("gaussian", PARTS, Box(-np.inf, np.inf, ())),
    "recurrent": actor("gaussian", memory=5),
    "integers": actor("deterministic", actions=Box(-3, 40, (2,), np.int32)),
    "controls": actor("gaussian", (Discrete(3, start=-1), MultiBinary(2), DIALS), CONTROLS),
    "masked": dataclasses.replace(
        actor("categorical", {"action_mask": MultiBinary(5), "a": VECTOR, "b": VECTOR}, DIALS),
        masked=True,
        privileged=("a",),
    ),
}


def random_parameters(actor, seed=0):
    rng = np.random.default_rng(seed)

    def draw(leaf):
        scale = leaf.shape[0] ** -0.5 if leaf.ndim == 2 else 0.3
        return rng.normal(0, scale, leaf.shape).astype("f4")

    parameters = jax.tree.map(draw, jax.eval_shape(actor.init, jax.random.key(0)))
    if moments := parameters.normalizer:
        return parameters._replace(normalizer=moments._replace(variance=np.exp(moments.variance)))
    return parameters


def saved(folder, actor, hp=None):
    files = policy_files(by_path(random_parameters(actor)), {"actor": actor.describe()}, hp or {})
    write_together({folder / name: content for name, content in files.items()})
    return folder


def observations(actor, *batch, seed=1):
    """Some lie far enough out for the normalizer to clip them."""
    rng = np.random.default_rng(seed)

    def draw(kind):
        shape = (*batch, *kind.shape)
        if kind.choices:
            return kind.start + rng.integers(kind.counts, size=shape)
        return (rng.normal(size=shape) * rng.choice([1, 1, 1, 20], shape)).astype("f4")

    return actor.visible.unflatten(map(draw, actor.visible.arrays("obs").values()))


def onnx_inputs(actor, obs):
    return actor.visible.flatten("obs", obs)
