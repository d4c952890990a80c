"""Telling the user's code and objects apart, in a way that is the same in every process.

Code counts as its syntax tree, in which comments, docstrings and layout are not.
"""

import ast
import contextlib
import enum
import functools
import hashlib
import importlib
import inspect
import io
import linecache
import pickle
import sys
from types import CodeType, FunctionType
from typing import Any

import numpy as np

_CALLS = ("evosweep.train", "evosweep.resume")
_TAKE_CODE = ("env", "learner", "scheduler", "callback")

_Definition = ast.FunctionDef | ast.Lambda


def outline(node: object) -> object:
    """A syntax tree as plain data.

    Unlike `ast.dump`, it skips empty fields, which each version of Python has more of.
    """
    if isinstance(node, list):
        return [outline(part) for part in node if not _does_nothing(part)]
    if isinstance(node, ast.Constant | ast.MatchSingleton):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return node
    if isinstance(node, ast.Call) and ast.unparse(node.func) in _CALLS:
        # Its other arguments are the config, in which a script may raise `generations`.
        given = (keyword for keyword in node.keywords if keyword.arg in _TAKE_CODE)
        return [outline(keyword) for keyword in given if _holds_code(keyword)]
    fields = {name: outline(value) for name, value in ast.iter_fields(node)}
    return type(node).__name__, {name: value for name, value in fields.items() if value}


def _does_nothing(node: object) -> bool:
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_text or isinstance(node, ast.Pass)


def _holds_code(node: ast.AST) -> bool:
    return any(isinstance(part, ast.Name | ast.Lambda) for part in ast.walk(node))


def definition_of(function: FunctionType) -> object:
    """Its outline, which is empty if Python has not kept its text."""
    return outline(nodes_of(function))


def nodes_of(function: FunctionType) -> list[_Definition]:
    code = function.__code__
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    try:
        found = _definitions(text).get(code.co_firstlineno, [])
    except SyntaxError:  # a notebook's cell with a magic command
        found = []
    # Several lambdas may begin on one line.
    return [node for node in found if _has_part_of(node, code)] or found


@functools.cache
def _definitions(text: str) -> dict[int, list[_Definition]]:
    """By the line on which they begin."""
    found: dict[int, list[_Definition]] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, _Definition):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            found.setdefault(first, []).append(node)
    return found


def _has_part_of(node: _Definition, code: CodeType) -> bool:
    """Whether some of the code was compiled from the function's body."""
    if isinstance(node, ast.FunctionDef):
        return node.name == code.co_name
    parts = (part for part in ast.walk(node.body) if isinstance(part, ast.expr))
    spans = {(x.lineno, x.end_lineno, x.col_offset, x.end_col_offset) for x in parts}
    return not spans.isdisjoint(code.co_positions())


def imported(name: str) -> Any:
    module, _, path = name.partition(":")
    return functools.reduce(getattr, path.split("."), importlib.import_module(module))


def importable_name(value: Any) -> str | None:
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
            return f"{module}:{path}" if imported(f"{module}:{path}") is value else None
    return None


def digest_of_value(value: Any, is_in_set: bool = False) -> str:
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
            return len(obj) if self._is_in_set else sorted(digest_of_value(x, True) for x in obj)
        if inspect.ismodule(obj) or inspect.isbuiltin(obj):
            return obj.__name__.encode()
        if inspect.isclass(obj):
            return (importable_name(obj) or obj.__name__).encode()
        if isinstance(obj, FunctionType):
            if importable_name(obj) or id(obj) in self._functions:
                return (importable_name(obj) or obj.__qualname__).encode()
            self._functions.add(id(obj))
            closure = [cell.cell_contents for cell in obj.__closure__ or ()]
            return ascii(definition_of(obj)), obj.__defaults__, obj.__kwdefaults__, closure
        if "torch" in sys.modules and sys.modules["torch"].is_tensor(obj):
            return str(obj.dtype), obj.tolist()
        if isinstance(obj, np.ndarray) and not obj.dtype.hasobject:
            return str(obj.dtype), obj.shape, hashlib.sha256(obj.tobytes()).digest()
        return None
