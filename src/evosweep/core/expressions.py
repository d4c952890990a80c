"""Python values that JSON cannot hold, as expressions that a record can.

An expression is the same in every process. It is read by the few rules below, and never run.
"""

import ast
import contextlib
import enum
import functools
import hashlib
import importlib
import inspect
import io
import math
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from evosweep.core.errors import InputError

IMPORTED = "imported"  # a class, a function or a member of an enum, by its name
UNRECORDED = "unrecorded"  # anything else, by its type and a hash of its content

_LARGEST_ARRAY = 256  # that is written out
_NUMBER_TYPES = "?bhilqBHILQefdFD"  # those whose values Python's own numbers hold exactly


def expression_of(value: Any) -> str:
    kind = type(value)
    if kind in (str, bytes, int, bool, range, type(None)):
        return ascii(value)
    if kind is float:
        return repr(value) if math.isfinite(value) else f"float('{value}')"
    if kind is complex:
        return f"complex({expression_of(value.real)}, {expression_of(value.imag)})"
    if kind is list:
        return f"[{', '.join(map(expression_of, value))}]"
    if kind is tuple:
        return f"({', '.join(map(expression_of, value))}{',' * (len(value) == 1)})"
    if kind in (set, frozenset):
        return f"{kind.__name__}({', '.join(sorted(map(expression_of, value)))})"
    if kind is dict:
        entries = (f"{expression_of(key)}: {expression_of(x)}" for key, x in value.items())
        return f"{{{', '.join(entries)}}}"
    if kind is type(Path()):
        return f"Path({str(value)!a})"
    if (maker := _array_maker(value)) and 0 < value.size <= _LARGEST_ARRAY:
        return f"{maker}({expression_of(value.tolist())}, '{value.dtype}')"
    if name := _importable_name(value):
        return f"{IMPORTED}({name!a})"
    return f"{UNRECORDED}({getattr(value, '__name__', kind.__name__)!a}, '{_digest(value)}')"


def calls_in(expression: str) -> set[str]:
    """The names that reading it would call, such as `IMPORTED`."""
    nodes = ast.walk(_parsed(expression))
    return {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}


def value_of(expression: str) -> Any:
    """The inverse of `expression_of`, if nothing in it is `UNRECORDED`."""
    try:
        return _evaluated(_parsed(expression))
    except (ImportError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{expression[:200]} cannot be rebuilt: {error}") from None


def _parsed(expression: str) -> ast.expr:
    try:
        return ast.parse(expression, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"{expression[:200]!r} is no Python expression.") from None


def _evaluated(node: Any) -> Any:
    match node:
        case ast.List(elts=parts):
            return list(map(_evaluated, parts))
        case ast.Tuple(elts=parts):
            return tuple(map(_evaluated, parts))
        case ast.Dict(keys=keys, values=values):
            return dict(zip(map(_evaluated, keys), map(_evaluated, values), strict=True))
        case ast.Call(func=ast.Name(id=name), args=arguments):
            return _MAKERS[name](*map(_evaluated, arguments))
    return ast.literal_eval(node)


def _array(values: Any, dtype: str) -> np.ndarray:
    if np.dtype(dtype).kind not in "biufc":
        raise TypeError("expected an array of numbers")
    return np.array(values, dtype)


def _jax_array(values: Any, dtype: str) -> Any:
    return importlib.import_module("jax.numpy").asarray(_array(values, dtype))


def _imported(name: str) -> Any:
    module, _, path = name.partition(":")
    return functools.reduce(getattr, path.split("."), importlib.import_module(module))


_MAKERS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in (float, complex, range, Path)},
    "set": lambda *parts: set(parts),
    "frozenset": lambda *parts: frozenset(parts),
    "array": _array,
    "scalar": lambda value, dtype: _array(value, dtype)[()],
    "jax_array": _jax_array,
    IMPORTED: _imported,
}


def _array_maker(value: Any) -> str | None:
    """Which of the makers gives an array like it, if it is an array of plain numbers."""
    if _is_jax_array(value):
        maker = None if getattr(value, "weak_type", False) else "jax_array"
    else:
        maker = {np.ndarray: "array"}.get(type(value))
        maker = "scalar" if isinstance(value, np.generic) else maker
    return maker if maker and getattr(value.dtype, "char", "O") in _NUMBER_TYPES else None


def _is_jax_array(value: Any) -> bool:
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array)


def _importable_name(value: Any) -> str | None:
    """Such as `tasks.maze:Level.HARD`, if that finds this very object in another process."""
    if isinstance(value, enum.Enum):
        module, path = type(value).__module__, f"{type(value).__qualname__}.{value.name}"
    elif callable(value):
        module = getattr(value, "__module__", "")
        path = getattr(value, "__qualname__", getattr(value, "__name__", ""))
    else:
        return None
    with contextlib.suppress(AttributeError):
        if module != "__main__" and module in sys.modules:
            return f"{module}:{path}" if _imported(f"{module}:{path}") is value else None
    return None


def _digest(value: Any, is_in_set: bool = False) -> str:
    """Of what pickle would store of it. The type alone stands for what pickle cannot take."""
    content = io.BytesIO()
    try:
        _StablePickler(content, is_in_set).dump(value)
    except Exception:  # pickling runs the objects' own code
        content = io.BytesIO(type(value).__qualname__.encode())
    return hashlib.sha256(content.getvalue()).hexdigest()[:16]


class _StablePickler(pickle.Pickler):
    """Leaves out what differs between processes: addresses, and the order within a set."""

    def __init__(self, file: io.BytesIO, is_in_set: bool) -> None:
        super().__init__(file, protocol=4)
        self._is_in_set, self._functions = is_in_set, set[int]()

    def reducer_override(self, obj: Any) -> Any:
        try:
            reduced = obj.__reduce_ex__(4)
        except Exception:  # such as a lock or an open file
            reduced = type(obj).__qualname__
        return (str, (reduced,)) if isinstance(reduced, str) else reduced

    def persistent_id(self, obj: Any) -> Any:
        if isinstance(obj, set | frozenset):  # whose members may lead back to it
            return len(obj) if self._is_in_set else sorted(_digest(x, True) for x in obj)
        if inspect.isclass(obj) or inspect.ismodule(obj) or inspect.isbuiltin(obj):
            return obj.__name__.encode()
        if isinstance(obj, CodeType):
            return obj.co_code, obj.co_consts, obj.co_names
        if isinstance(obj, FunctionType):
            if _importable_name(obj) or id(obj) in self._functions:
                return obj.__qualname__.encode()
            self._functions.add(id(obj))
            closure = [cell.cell_contents for cell in obj.__closure__ or ()]
            return obj.__code__, obj.__defaults__, obj.__kwdefaults__, closure
        if "torch" in sys.modules and sys.modules["torch"].is_tensor(obj):
            return str(obj.dtype), obj.tolist()
        if isinstance(obj, np.ndarray) and not obj.dtype.hasobject:
            return str(obj.dtype), obj.shape, hashlib.sha256(obj.tobytes()).digest()
        return None
