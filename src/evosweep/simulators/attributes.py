"""What a simulator holds in Python, to see whether an episode leaves something behind.

A curriculum that begins with the thousandth episode shows in no short trial, but its counter does.
One that counts successes shows only in training, in the numbers with which episodes begin.
"""

import collections
import contextlib
import hashlib
import inspect
import itertools
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

_DEPTH, _ITEMS = 6, 200


def digest(layers: Sequence[Any]) -> str:
    """Of the attributes of an environment and its wrappers, and of their classes and modules.

    Of Gymnasium's own classes, only a function that a wrapper was given counts. What else they
    keep, such as episodes' statistics, has no say in a step.
    """
    seen, hashed = {id(layer): layer for layer in layers}, hashlib.sha256()
    for layer in layers:
        classes = [vars(cls) for cls in type(layer).__mro__ if _is_users(cls)]
        held = [vars(layer), *classes] if classes else [{"func": vars(layer).get("func")}]
        for content in _contents(list(map(_public, held)), _DEPTH, seen):
            hashed.update(content)
    return hashed.hexdigest()


def numbers_in(layers: Sequence[Any]) -> dict[str, str]:
    """The attributes that are single numbers, as text. It is quick enough for every reset."""
    return {
        f"{depth}.{name}": repr(value)
        for depth, layer in enumerate(layers)
        if _is_users(type(layer))
        for name, value in vars(layer).items()
        if isinstance(value, int | float | np.number)
    }


def _is_users(cls: type) -> bool:
    return cls.__module__.partition(".")[0] not in ("gymnasium", "builtins", "typing", "abc")


def _outside(function: Any) -> Iterator[Any]:
    """The variables outside a function that it names."""
    yield from map(function.__globals__.get, function.__code__.co_names)
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it has no value yet
            yield cell.cell_contents


def _public(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in attributes.items() if not name.startswith("__")}


def _contents(value: Any, depth: int, seen: dict[int, Any]) -> Iterator[bytes]:
    if isinstance(value, numbers.Number | str | bytes | np.generic | itertools.count | None):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray):
        yield b"" if value.dtype.hasobject else value.tobytes()
    elif depth and id(value) not in seen:
        seen[id(value)] = value  # which keeps it alive, so that no other object gets its id
        parts = _parts(value)
        yield str(len(parts)).encode()
        for part in itertools.islice(parts, _ITEMS):
            yield from _contents(part, depth - 1, seen)


def _parts(value: Any) -> Any:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple | set | collections.deque):
        return value
    if inspect.isfunction(value):
        return list(_outside(value))
    is_code = inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value)
    if is_code or not _is_users(type(value)):
        return ()
    return getattr(value, "__dict__", {}).values()
