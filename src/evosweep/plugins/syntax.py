"""Hashes of the user's code as syntax trees, in which comments, docstrings and layout are not."""

import ast
import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType
from typing import Any

from evosweep.core.digests import definition_of, outline
from evosweep.plugins import sources


def of_files(files: Mapping[str, Path]) -> str:
    return _digest(
        {name: _outline_of(file.read_bytes(), str(file)) for name, file in files.items()}
    )


def of_file(file: Path) -> str:
    return _digest(_outline_of(file.read_bytes(), str(file)))


def of_object(thing: Any) -> str:
    """Of the functions that it is made of, with the numbers and texts that they name.

    That tells apart two objects from one file, and those from a notebook, which has no file. What
    else they reach is left to the hashes of files and to a trial.
    """
    return _digest([_function(x) if inspect.isfunction(x) else x for x in _parts(thing)])


def modules_of(thing: Any) -> set[str]:
    """Those that define the functions that it is made of."""
    return {part.__module__ for part in _parts(thing) if inspect.isfunction(part)}


def _parts(thing: Any) -> Iterator[Any]:
    """The user's own functions and plain values, from one level of what holds them."""
    if isinstance(thing, functools.partial):
        yield from _parts(thing.func)
        held = [*thing.args, *thing.keywords.values()]
    elif inspect.ismethod(thing):
        yield from _parts(thing.__self__)
        held = [thing.__func__]
    elif inspect.isfunction(thing):
        held = [thing]
    elif dataclasses.is_dataclass(thing) and not callable(thing):
        held = [getattr(thing, field.name) for field in dataclasses.fields(thing)]
    else:
        classes = inspect.getmro(thing if inspect.isclass(thing) else type(thing))
        holders = [*classes, thing] if hasattr(thing, "__dict__") else classes
        held = [x for each in holders for name, x in vars(each).items() if _is_written(name)]
    yield from (x for x in held if _is_plain(x) or _is_own_function(x))


def _is_written(name: str) -> bool:
    return name in ("__init__", "__call__") or not name.startswith("__")


def _is_own_function(value: Any) -> bool:
    return inspect.isfunction(value) and not sources.is_installed(Path(value.__code__.co_filename))


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return type(value) in (bool, int, float, str)


def _function(function: FunctionType) -> object:
    named = inspect.getclosurevars(function)
    values = {**named.globals, **named.nonlocals, "defaults": function.__defaults__}
    plain = {name: x for name, x in sorted(values.items()) if _is_plain(x)}
    return definition_of(function), plain


@functools.cache
def _outline_of(text: bytes, file: str) -> object:
    return outline(ast.parse(text, file))


def _digest(tree: object) -> str:
    return hashlib.sha256(ascii(tree).encode()).hexdigest()[:16]
