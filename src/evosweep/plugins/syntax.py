"""Hashes of the user's code as syntax trees, in which comments, docstrings and layout are not."""

import ast
import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from types import FunctionType
from typing import Any

import numpy as np

from evosweep.core.digests import nodes_of, outline
from evosweep.plugins import sources

_FILLING = ("append", "extend", "insert", "pop", "setdefault", "update")

_first_seen: dict[Path, tuple[object, str]] = {}  # by file: which import of it, and its hash then


def of_files(files: Mapping[str, Path]) -> str:
    return _digest(
        {name: _outline_of(file.read_bytes(), str(file)) for name, file in files.items()}
    )


def of_file(file: Path) -> str:
    return _digest(_outline_of(file.read_bytes(), str(file)))


def of_module(name: str, file: Path) -> str:
    """Of its file, unless that was edited while this process has gone on with the earlier code.

    What is trained then must not pass for the new code's result, so it gets a hash of its own.
    """
    now, loaded = of_file(file), sources.import_of(name, file)
    if loaded is None:
        return now
    if file not in _first_seen or _first_seen[file][0] is not loaded:
        _first_seen[file] = loaded, "unknown" if sources.is_edited_since_import(loaded) else now
    then = _first_seen[file][1]
    return now if now == then else _digest([then, now])


@functools.cache
def _outline_of(text: bytes, file: str) -> object:
    try:
        return outline(ast.parse(text, file))
    except SyntaxError:  # in a draft, which Python reports if it is ever imported
        return text


def _digest(tree: object) -> str:
    return hashlib.sha256(ascii(tree).encode()).hexdigest()[:16]


# Objects that were passed from Python


def of_object(thing: Any, containers: tuple[type, ...] = (tuple, list, dict)) -> str:
    """Of the functions that it is made of, with the plain values that they name.

    That tells apart two objects from one file. A notebook has no file, so its functions and classes
    count wherever they are named. All else is left to the hashes of files and to a trial.
    """
    text = ascii(_Describer(containers).parts(thing))
    for folder in sorted(_projects_of(thing), reverse=True):  # which may be moved
        text = re.sub(re.escape(ascii(folder)[1:-1]) + "(?=[/'])", "", text)
    return _digest(text)


def of_callback(callback: Any) -> str:
    """Without its lists and dictionaries, which it is likely to fill."""
    return of_object(callback, containers=(tuple,))


def modules_of(thing: Any) -> set[str]:
    """Those that define the functions that it is made of."""
    return {part.__module__ for part in _parts(thing) if _is_own_function(part)}


def _projects_of(thing: Any) -> Iterator[str]:
    for function in filter(_is_own_function, _parts(thing)):
        file, package = map(function.__globals__.get, ("__file__", "__package__"))
        folders = Path(file or "a notebook").absolute().parents
        yield str(folders[len(package.split(".")) if file and package else 0])


def _parts(thing: Any) -> Iterator[Any]:
    """The user's own functions and plain values, from one level of what holds them."""
    if isinstance(thing, functools.partial):
        yield from _parts(thing.func)
        yield from (*thing.args, *thing.keywords.items())
    elif inspect.ismethod(thing):
        yield from _parts(thing.__self__)
        yield from _parts(thing.__func__)
    elif inspect.isfunction(thing):
        yield from filter(_is_own_function, _layers(thing))
    else:
        classes = inspect.getmro(thing if inspect.isclass(thing) else type(thing))
        holders = [*classes, thing] if hasattr(thing, "__dict__") else classes
        held = [x for each in holders for name, x in vars(each).items() if _is_written(name)]
        if dataclasses.is_dataclass(thing):  # which may have slots
            held += [getattr(thing, field.name, None) for field in dataclasses.fields(thing)]
        layers = (layer for value in held for layer in _layers(value))
        yield from (x for x in layers if _is_plain(x) or _is_own_function(x))


def _layers(value: Any) -> Iterator[Any]:
    """The value, and the function that it stands for if a decorator has made it."""
    yield value
    if isinstance(value, property):
        yield from _layers(value.fget)
    elif isinstance(value, staticmethod | classmethod):
        yield from _layers(value.__func__)
    elif callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
        yield from _layers(vars(value)["__wrapped__"])


def _is_written(name: str) -> bool:
    return name in ("__init__", "__call__", "__wrapped__") or not name.startswith("__")


def _is_own_function(value: Any) -> bool:
    return inspect.isfunction(value) and not sources.is_installed(Path(value.__code__.co_filename))


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return type(value) in (bool, int, float, str) or isinstance(value, np.number)


@dataclasses.dataclass
class _Describer:
    """Gives plain data that is the same in every process, and `None` for what has no such form."""

    containers: tuple[type, ...]
    seen: set[int] = dataclasses.field(default_factory=set)

    def parts(self, thing: Any) -> object:
        if id(thing) in self.seen:
            return getattr(thing, "__name__", None)
        self.seen.add(id(thing))
        return [self.function(x) if _is_own_function(x) else self.value(x) for x in _parts(thing)]

    def function(self, function: FunctionType) -> object:
        nodes, code = nodes_of(function), function.__code__
        scope = dict(function.__globals__)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # it has no value yet
                scope[name] = cell.cell_contents
        # Python keeps no text of what is typed at its prompt.
        paths = _read_by(nodes) if nodes else {(x,) for x in code.co_names + code.co_freevars}
        named = [_value_at(path, scope) for path in sorted(paths, key=repr)]
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        return outline(nodes), [self.value(x) for x in (*named, *defaults)]

    def value(self, value: Any, depth: int = 4) -> object:
        if type(value) in (bool, int, float, str):
            return value
        if isinstance(value, PurePath | enum.Enum | np.number):
            return str(value)
        if issubclass(type(value), self.containers) and depth:
            items = [*value, *value.values()] if isinstance(value, dict) else value
            return [self.value(item, depth - 1) for item in items]
        is_nested = _is_own_function(value) and "<" in value.__qualname__
        if is_nested or (callable(value) and _is_from_notebook(value)):
            return self.parts(value)
        return value.__name__ if inspect.isfunction(value) or inspect.isclass(value) else None


def _is_from_notebook(value: Any) -> bool:
    is_in_main = getattr(value, "__module__", None) == "__main__"
    return is_in_main and not hasattr(sys.modules["__main__"], "__file__")


def _read_by(nodes: list[Any]) -> set[tuple[Any, ...]]:
    """Such as `("args", "size")` for `args.size`. What the code changes is no setting of it."""
    parts = [part for node in nodes for part in ast.walk(node)]
    changed = {part.arg for part in parts if isinstance(part, ast.arg)}
    for part in parts:
        is_assigned = isinstance(getattr(part, "ctx", None), ast.Store)
        if is_assigned or getattr(part, "attr", None) in _FILLING:
            changed.add(_root_of(part))
    lookups = (part for part in parts if isinstance(part, ast.Attribute | ast.Subscript))
    inner = {lookup.value for lookup in lookups if _path_of(lookup)}
    paths = {_path_of(part) for part in parts if part not in inner}
    return {path for path in paths if path and path[0] not in changed}


def _root_of(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _path_of(node: ast.AST) -> tuple[Any, ...]:
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(holder, key) | ast.Subscript(holder, ast.Constant(key)):
            start = _path_of(holder)
            return (*start, key) if start else ()
    return ()


def _value_at(path: tuple[Any, ...], scope: dict[str, Any]) -> Any:
    """As far along the path as dictionaries and attributes lead. No property is called."""
    value = scope.get(path[0])
    for key in path[1:]:
        held = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        if inspect.ismodule(value) or key not in held:
            break
        value = held[key]
    return value
