"""Translates a JAX function of a batch into an ONNX graph, one primitive at a time.

The function is traced with a symbolic batch size. Whatever depends on no input is computed here,
and becomes a constant.
"""

import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core
from onnx import TensorProto, helper, numpy_helper

from evosweep.core.errors import InputError

OPSET = 17

Value = str | np.ndarray
"""The name of a value of the graph, or a constant."""


def translate(
    function: Callable[[dict[str, Any]], Mapping[str, Any]],
    inputs: Mapping[str, jax.ShapeDtypeStruct],
) -> onnx.GraphProto:
    """The graph of `jax.vmap(function)`. Its integer inputs and outputs are int64, as is usual.

    Args:
        function: From arrays by name to arrays by name, for one example.
        inputs: The shapes and dtypes of one example.
    """
    (batch,) = jax.export.symbolic_shape("batch")
    batched = [jax.ShapeDtypeStruct((batch, *x.shape), x.dtype) for x in inputs.values()]
    positional = jax.vmap(lambda *arrays: function(dict(zip(inputs, arrays, strict=True))))
    with jax.enable_x64(False):
        traced, outputs = jax.make_jaxpr(positional, return_shape=True)(*batched)
        graph = _Graph(batch, next(iter(inputs)))
        arguments = [graph.cast(name, x.dtype) for name, x in inputs.items()]
        results = graph.call(traced, arguments)

    given = [_declared(name, x) for name, x in zip(inputs, batched, strict=True)]
    for (name, x), result in zip(sorted(outputs.items()), results, strict=True):
        graph("Identity", graph.cast(result, _outer_dtype(x.dtype)), output=name)
    made = [_declared(name, x) for name, x in sorted(outputs.items())]
    return helper.make_graph(graph.nodes, "policy", given, made, graph.constants)


class _Graph:
    """Collects nodes and constants."""

    def __init__(self, batch: Any, first_input: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._batch, self._first_input = batch, first_input

    def __call__(self, op: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        output = output or f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [output], **attributes))
        return output

    def cast(self, x: Value, dtype: Any) -> str:
        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def sizes(self, sizes: Sequence[Any]) -> Value:
        """Sizes or axes as a vector. Each is a number, or a multiple of the batch size."""
        fixed = np.array([0 if _is_symbolic(n) else n for n in sizes], np.int64)
        factors = np.array([n // self._batch if _is_symbolic(n) else 0 for n in sizes], np.int64)
        if not factors.any():
            return fixed
        batch = self("Shape", self._first_input, end=1)
        return self("Add", fixed, self("Mul", factors, batch))

    def reshape(self, x: Value, shape: Sequence[Any]) -> str:
        return self("Reshape", x, self.sizes(shape), allowzero=1)

    def call(self, traced: Any, arguments: Sequence[Value]) -> list[Value]:
        """Adds the equations of a jaxpr, and returns its results."""
        jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", ())
        values: dict[Any, Value] = dict(zip(jaxpr.invars, arguments, strict=True))
        values |= zip(jaxpr.constvars, map(np.asarray, constants), strict=True)

        def read(x: Any) -> Value:
            dtype = x.aval.dtype
            return np.asarray(x.val, dtype) if isinstance(x, core.Literal) else values[x]

        for equation in jaxpr.eqns:
            results = self._apply(equation, [read(x) for x in equation.invars])
            values |= zip(equation.outvars, results, strict=True)
        return [read(x) for x in jaxpr.outvars]

    def _apply(self, equation: Any, inputs: list[Value]) -> list[Value]:
        primitive, params = equation.primitive, equation.params
        if primitive.name in _CALLS:
            return self.call(params[_CALLS[primitive.name]], inputs)
        sizes = [n for x in equation.outvars for n in x.aval.shape]
        if not any(isinstance(x, str) for x in inputs) and not any(map(_is_symbolic, sizes)):
            results = primitive.bind(*inputs, **params)
        elif primitive.name in _SAME:
            results = self(_SAME[primitive.name], *inputs)
        elif primitive.name in _RULES:
            results = _RULES[primitive.name](self, equation, *inputs)
        else:
            raise _unsupported(primitive.name)
        results = results if primitive.multiple_results else [results]
        return [x if isinstance(x, str) else np.asarray(x) for x in results]

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def _unsupported(what: str) -> InputError:
    return InputError(f"The network uses JAX's `{what}`, which evosweep cannot write as ONNX.")


def _is_symbolic(size: Any) -> bool:
    return jax.export.is_symbolic_dim(size)


def _outer_dtype(dtype: Any) -> np.dtype:
    return np.dtype({"b": bool, "i": np.int64, "u": np.int64}.get(dtype.kind, np.float32))


def _declared(name: str, x: Any) -> onnx.ValueInfoProto:
    dtype = helper.np_dtype_to_tensor_dtype(_outer_dtype(x.dtype))
    return helper.make_tensor_value_info(name, dtype, ["batch", *x.shape[1:]])


def _like(equation: Any, number: float) -> np.ndarray:
    return np.asarray(number, equation.outvars[0].aval.dtype)


def _reshape(graph: _Graph, equation: Any, x: Value) -> str:
    if order := equation.params["dimensions"]:
        x = graph("Transpose", x, perm=order)
    return graph.reshape(x, equation.outvars[0].aval.shape)


def _broadcast(graph: _Graph, equation: Any, x: Value) -> str:
    shape, axes = equation.params["shape"], equation.params["broadcast_dimensions"]
    given = dict(zip(axes, equation.invars[0].aval.shape, strict=True))
    aligned = graph.reshape(x, [given.get(axis, 1) for axis in range(len(shape))])
    return graph("Expand", aligned, graph.sizes(shape))


def _iota(graph: _Graph, equation: Any) -> str:
    shape, axis = equation.params["shape"], equation.params["dimension"]
    if _is_symbolic(shape[axis]):
        raise _unsupported("iota")
    line = np.arange(shape[axis], dtype=equation.params["dtype"])
    return graph("Expand", line.reshape(-1, *[1] * (len(shape) - axis - 1)), graph.sizes(shape))


def _slice(graph: _Graph, equation: Any, x: Value) -> str:
    starts, ends = equation.params["start_indices"], equation.params["limit_indices"]
    steps = equation.params["strides"] or [1] * len(starts)
    return graph("Slice", x, *map(graph.sizes, (starts, ends, range(len(starts)), steps)))


def _split(graph: _Graph, equation: Any, x: Value) -> list[str]:
    axis, edges = equation.params["axis"], np.cumsum([0, *equation.params["sizes"]])
    return [
        graph("Slice", x, edges[i : i + 1], edges[i + 1 : i + 2], graph.sizes([axis]))
        for i in range(len(edges) - 1)
    ]


def _stack(graph: _Graph, equation: Any, *xs: Value) -> str:
    axis = equation.params["axis"]
    return graph("Concat", *(graph("Unsqueeze", x, graph.sizes([axis])) for x in xs), axis=axis)


def _pad(graph: _Graph, equation: Any, x: Value, fill: Value) -> str:
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    if any(between):
        raise _unsupported("pad")
    return graph("Pad", x, graph.sizes([*before, *after]), fill)


def _select(graph: _Graph, equation: Any, which: Value, *cases: Value) -> str:
    if equation.invars[0].aval.dtype != bool:
        raise _unsupported("select_n")
    if equation.outvars[0].aval.dtype != bool:
        return graph("Where", which, cases[1], cases[0])
    # onnxruntime has no Where for truth values.
    return graph("Or", graph("And", which, cases[1]), graph("And", graph("Not", which), cases[0]))


def _reduction(op: str) -> Callable[..., str]:
    def reduce(graph: _Graph, equation: Any, x: Value) -> str:
        axes, dtype = equation.params["axes"], equation.outvars[0].aval.dtype
        if not axes:
            return graph("Identity", x)
        if op == "ReduceSum":
            return graph(op, x, graph.sizes(axes), keepdims=0)
        x = graph.cast(x, np.int32) if dtype.kind == "b" else x
        return graph.cast(graph(op, x, axes=axes, keepdims=0), dtype)

    return reduce


def _argmax(graph: _Graph, equation: Any, x: Value) -> str:
    index = graph("ArgMax", x, axis=equation.params["axes"][0], keepdims=0)
    return graph.cast(index, equation.params["index_dtype"])


def _dot(graph: _Graph, equation: Any, a: Value, b: Value) -> str:
    contracted, batched = equation.params["dimension_numbers"]
    a_rank, b_rank = (x.aval.ndim for x in equation.invars)
    if b_rank == 2 and not batched[0] and [*map(tuple, contracted)] == [(a_rank - 1,), (0,)]:
        return graph("MatMul", a, b)
    left, right = string.ascii_lowercase[:a_rank], [*string.ascii_lowercase[a_rank:][:b_rank]]
    for i, j in (*zip(*contracted, strict=True), *zip(*batched, strict=True)):
        right[j] = left[i]
    free = [x for x in (*left, *right) if (x in left) != (x in right)]
    result = [left[i] for i in batched[0]] + free
    return graph("Einsum", a, b, equation=f"{left},{''.join(right)}->{''.join(result)}")


def _convolution(graph: _Graph, equation: Any, x: Value, kernel: Value) -> str:
    """JAX's dimension numbers list the axes in the order that ONNX has them."""
    params = equation.params
    if max(params["lhs_dilation"]) > 1 or params["batch_group_count"] > 1:
        raise _unsupported("conv_transpose")
    x_axes, kernel_axes, result_axes = params["dimension_numbers"]
    convolved = graph(
        "Conv",
        graph("Transpose", x, perm=x_axes),
        graph("Transpose", kernel, perm=kernel_axes),
        strides=params["window_strides"],
        pads=np.transpose(params["padding"]).ravel().tolist(),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return graph("Transpose", convolved, perm=np.argsort(result_axes).tolist())


def _pooling(op: str, neutral: float) -> Callable[..., str]:
    """Combines a strided slice for each place in the window, which works for any axes."""

    def pool(graph: _Graph, equation: Any, x: Value) -> str:
        params, shape = equation.params, equation.outvars[0].aval.shape
        if max(*params["base_dilation"], *params["window_dilation"]) > 1:
            raise _unsupported(equation.primitive.name)
        x = graph("Pad", x, np.transpose(params["padding"]).ravel(), _like(equation, neutral))
        steps, places = params["window_strides"], []
        for starts in np.ndindex(*params["window_dimensions"]):
            ends = [i + n * step for i, n, step in zip(starts, shape, steps, strict=True)]
            bounds = starts, ends, range(len(shape)), steps
            places.append(graph("Slice", x, *map(graph.sizes, bounds)))
        return graph(op, *places)

    return pool


_CALLS = {  # the parameter that holds what is called
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "jit": "jaxpr",
    "remat2": "jaxpr",
}
_SAME_NAME = (
    *("abs", "add", "and", "cos", "div", "erf", "exp", "floor", "log", "max", "min", "mul"),
    *("neg", "not", "or", "pow", "sign", "sin", "sqrt", "sub", "tanh"),
)
_SAME = {name: name.capitalize() for name in _SAME_NAME} | {
    "copy": "Identity",
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "logistic": "Sigmoid",
    "lt": "Less",
    "stop_gradient": "Identity",
}
_RULES: dict[str, Callable[..., Any]] = {
    "argmax": _argmax,
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda g, e, *xs: g("Concat", *xs, axis=e.params["dimension"]),
    "conv_general_dilated": _convolution,
    "convert_element_type": lambda g, e, x: g.cast(x, e.params["new_dtype"]),
    "dot_general": _dot,
    "erfc": lambda g, e, x: g("Sub", _like(e, 1), g("Erf", x)),
    "expm1": lambda g, e, x: g("Sub", g("Exp", x), _like(e, 1)),
    "integer_pow": lambda g, e, x: g("Pow", x, _like(e, e.params["y"])),
    "iota": _iota,
    "log1p": lambda g, e, x: g("Log", g("Add", x, _like(e, 1))),
    "ne": lambda g, e, a, b: g("Not", g("Equal", a, b)),
    "pad": _pad,
    "reduce_and": _reduction("ReduceMin"),
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    "reduce_or": _reduction("ReduceMax"),
    "reduce_sum": _reduction("ReduceSum"),
    "reduce_window_max": _pooling("Max", -np.inf),
    "reduce_window_sum": _pooling("Sum", 0),
    "reshape": _reshape,
    "rsqrt": lambda g, e, x: g("Reciprocal", g("Sqrt", x)),
    "select_n": _select,
    "slice": _slice,
    "split": _split,
    "square": lambda g, e, x: g("Mul", x, x),
    "squeeze": lambda g, e, x: g.reshape(x, e.outvars[0].aval.shape),
    "stack": _stack,
    "transpose": lambda g, e, x: g("Transpose", x, perm=e.params["permutation"]),
}
