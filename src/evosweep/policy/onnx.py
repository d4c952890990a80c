"""An actor's greedy action as an ONNX model, from the environment's units to the environment's."""

from typing import Any

import jax
import numpy as np
import onnx
from onnx import helper

from evosweep.policy.translation import OPSET, translate
from evosweep.rl.actor import Actor, ActorParameters

OBS, ACTION, STATE_IN, STATE_OUT = "obs", "action", "state_in", "state_out"


def to_onnx(actor: Actor, parameters: ActorParameters) -> onnx.ModelProto:
    inputs = {
        name: jax.ShapeDtypeStruct(kind.shape, np.int32 if kind.choices else np.float32)
        for name, kind in actor.visible.arrays(OBS).items()
    }
    if actor.memory_size:
        inputs[STATE_IN] = jax.ShapeDtypeStruct((actor.memory_size,), np.float32)
    graph = translate(lambda inputs: answer(actor, parameters, inputs), inputs)
    opsets = [helper.make_opsetid("", OPSET)]
    # The oldest file format that will do, so that older runtimes load it.
    model = helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="evosweep")
    onnx.checker.check_model(model, full_check=True)
    return model


def answer(actor: Actor, parameters: ActorParameters, inputs: dict[str, Any]) -> dict[str, Any]:
    """What the model computes for one example, with inputs and outputs by name."""
    obs = actor.visible.unflatten(inputs[name] for name in actor.visible.arrays(OBS))
    features = actor.features(obs)
    distribution, memory = actor.observe(parameters, features, inputs.get(STATE_IN))
    action = actor.actions.flatten(ACTION, actor.actions.to_env(distribution.mode()))
    return action | ({} if memory is None else {STATE_OUT: memory})
