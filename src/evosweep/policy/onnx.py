"""An actor's greedy action as an ONNX graph, from the environment's units to the environment's.

The graph mirrors `rl.networks`. `policy.agreement` tells when the two have drifted apart.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from evosweep.core.env import Box, Discrete
from evosweep.rl import networks, normalizer, units
from evosweep.rl.actor import Actor, ActorParameters

OPSET = 17  # the first with LayerNormalization

ACTION, STATE_IN, STATE_OUT = "action", "state_in", "state_out"


class _Graph:
    """Collects nodes. A value is known by its name, and an array becomes a constant."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def __call__(self, op: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        output = output or f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [output], **attributes))
        return output

    def reshape(self, x: str, shape: tuple[int, ...]) -> str:
        return self("Reshape", x, [0, *shape])  # 0 keeps the batch's size

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"constant_{len(self.constants)}"
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        self.constants.append(numpy_helper.from_array(array, name))
        return name


def to_onnx(actor: Actor, parameters: ActorParameters) -> onnx.ModelProto:
    graph, weights = _Graph(), parameters.weights
    inputs = units.parts(actor.observation_space)
    outputs = {ACTION: actor.action_space}

    x = _features(graph, inputs, actor.network.input_shape)
    if moments := parameters.normalizer:
        spread = np.sqrt(np.asarray(moments.variance) + np.float32(normalizer.EPSILON))
        x = graph("Div", graph("Sub", x, moments.mean), spread)
        x = graph("Clip", x, -normalizer.CLIP, normalizer.CLIP)
    x = _encode(graph, actor.architecture, weights, x)
    if actor.memory_size:
        inputs[STATE_IN] = outputs[STATE_OUT] = Box(-1, 1, (actor.memory_size,))
        x = graph("Identity", _gru(graph, weights["gru"], x, STATE_IN), output=STATE_OUT)
    graph("Identity", _action(graph, actor, _dense(graph, weights["output"], x)), output=ACTION)

    body = helper.make_graph(
        graph.nodes, "policy", _declared(inputs), _declared(outputs), graph.constants
    )
    opsets = [helper.make_opsetid("", OPSET)]
    # The oldest file format that will do, so that older runtimes load it.
    model = helper.make_model_gen_version(body, opset_imports=opsets, producer_name="evosweep")
    onnx.checker.check_model(model, full_check=True)
    return model


def _features(graph: _Graph, parts: Mapping[str, Box | Discrete], shape: tuple[int, ...]) -> str:
    def flat(name: str, space: Box | Discrete) -> str:
        if isinstance(space, Box):
            return graph.reshape(name, (math.prod(space.shape),))
        one_hot = graph("Equal", graph.reshape(name, (1,)), np.arange(space.n))
        return graph("Cast", one_hot, to=TensorProto.FLOAT)

    return graph.reshape(graph("Concat", *(flat(*part) for part in parts.items()), axis=1), shape)


def _encode(
    graph: _Graph, architecture: networks.Architecture, weights: networks.Weights, x: str
) -> str:
    for index in range(len(architecture.conv_channels)):
        if layer := weights.get(f"conv_{index}"):
            x = _activation(graph, architecture.activation, _convolution(graph, layer, x))
    x = graph("Flatten", x)
    for index in range(len(architecture.hidden_sizes)):
        x = _dense(graph, weights[f"hidden_{index}"], x)
        if norm := weights.get(f"norm_{index}"):
            epsilon = networks.LAYER_NORM_EPSILON
            x = graph("LayerNormalization", x, norm["scale"], norm["bias"], epsilon=epsilon)
        x = _activation(graph, architecture.activation, x)
    return x


def _convolution(graph: _Graph, layer: networks.Weights, grid: str) -> str:
    """ONNX has the channels before the height and the width."""
    size = networks.KERNEL_SIZE
    kernel = np.reshape(layer["kernel"], (size, size, -1, len(layer["bias"]))).transpose(3, 2, 0, 1)
    convolved = graph("Conv", graph("Transpose", grid, perm=[0, 3, 1, 2]), kernel, layer["bias"])
    return graph("Transpose", convolved, perm=[0, 2, 3, 1])


def _dense(graph: _Graph, layer: networks.Weights, x: str) -> str:
    x = graph("MatMul", x, layer["kernel"])
    return graph("Add", x, layer["bias"]) if "bias" in layer else x


def _activation(graph: _Graph, name: str, x: str) -> str:
    if name == "silu":
        return graph("Mul", x, graph("Sigmoid", x))
    return graph({"tanh": "Tanh", "relu": "Relu", "elu": "Elu"}[name], x)


def _gru(graph: _Graph, layers: networks.Weights, x: str, h: str) -> str:
    """h' = n + z·(h - n), with n = tanh(Wx + r·Uh) and the gates r and z."""

    def terms(gate: str) -> tuple[str, str]:
        return _dense(graph, layers[f"i{gate}"], x), _dense(graph, layers[f"h{gate}"], h)

    r, z = (graph("Sigmoid", graph("Add", *terms(gate))) for gate in "rz")
    from_x, from_h = terms("n")
    n = graph("Tanh", graph("Add", from_x, graph("Mul", r, from_h)))
    return graph("Add", n, graph("Mul", z, graph("Sub", h, n)))


def _action(graph: _Graph, actor: Actor, x: str) -> str:
    space = actor.action_space
    if isinstance(space, Discrete):
        return graph("ArgMax", x, axis=1, keepdims=0)
    if actor.head == "tanh_gaussian":
        x = graph("Slice", x, [0], [units.action_size(space)], [1])  # the means
    if actor.head != "gaussian":
        x = graph("Tanh", x)
    middle, half_width = units.action_scale(space)
    x = graph("Add", graph("Mul", graph.reshape(x, space.shape), half_width), middle)
    return graph("Min", graph("Max", x, space.low), space.high)


def _declared(spaces: Mapping[str, Box | Discrete]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *space.shape])
        if isinstance(space, Box)
        else helper.make_tensor_value_info(name, TensorProto.INT64, ["batch"])
        for name, space in spaces.items()
    ]
