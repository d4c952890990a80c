"""What a module holds in the user's process, and making a new import of it hold the same.

A script may have set a module's globals, changed them in place, set attributes of its classes or
replaced its functions. So the module is taken apart into values, each of which is pickled. A worker
does the same with its own import, and replaces the values that differ. The others stay the objects
that the import made, and so does what cannot be pickled, such as a lock.
"""

import ast
import functools
import logging
from collections.abc import Mapping
from pathlib import PosixPath
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from evosweep.core.errors import InputError
from evosweep.plugins import pickling

logger = logging.getLogger(__name__)

Place = tuple[Any, ...]
"""The attributes and keys that lead from a module to a value."""

_PLAIN = (str, bytes, bool, int, float, PosixPath, type(None))
_METHODS = (FunctionType, staticmethod, classmethod)
_ABSENT = object()


class Mark(NamedTuple):
    """What is known of a value without unpickling it.

    Attributes:
        address: The same for two places that hold one object.
        digest: Of its pickle, if it is sent.
        parts: The marks of what it holds, if it is taken apart.
    """

    kind: str
    address: int
    digest: bytes | None = None
    parts: Mapping[Any, "Mark"] | None = None


class State(NamedTuple):
    """A module, as it can be sent.

    Attributes:
        pickled: The values by place, in one pickle, so that they share what they shared before.
        assigned: The globals that the module's own functions assign.
        settings: Its other globals that are numbers, texts and the like.
    """

    marks: Mapping[str, Mark]
    pickled: bytes
    assigned: frozenset[str]
    settings: Mapping[str, Any]


def capture(module: ModuleType, source: bytes) -> State:
    values: dict[Place, Any] = {}
    assigned, on_demand = _assigned_globals(source)

    def mark(place: Place, value: Any, holders: list[int]) -> Mark:
        known = Mark(type(value).__qualname__, id(value))
        if place[0] in on_demand and type(value) in (bool, int):
            return known
        if not (issubclass(type(value), type) and _is_named(value, module, place)):
            sendable = _sendable(value, module, place)
            if digest := pickling.digest(sendable, module):
                values[place] = sendable
                return known._replace(digest=digest)
            if not _is_container(value, module):
                return known
        if id(value) in holders:
            return known
        return known._replace(parts=marks_in(place, value, [*holders, id(value)]))

    def marks_in(place: Place, holder: Any, holders: list[int]) -> dict[Any, Mark]:
        return {key: mark((*place, key), x, holders) for key, x in _parts(holder).items()}

    marks = marks_in((), module, [])
    settings = {k: x for k, x in _parts(module).items() if type(x) in _PLAIN and k not in assigned}
    return State(marks, pickling.dumps(values, module), assigned, settings)


def restore(module: ModuleType, state: State, shared: dict[int, Any]) -> None:
    """`shared` holds, by address, the objects that modules have been given so far."""
    sent = functools.cache(lambda: pickling.loads(state.pickled))
    changes: list[tuple[Any, Any, Any]] = []

    def compare(within: Place, holder: Any, marks: Mapping[Any, Mark]) -> None:
        own = _parts(holder)
        changes.extend((holder, key, _ABSENT) for key in own.keys() - marks.keys())
        for key, mark in marks.items():
            place, value = (*within, key), own.get(key, _ABSENT)
            if mark.digest:
                if mark.address not in shared:
                    digest = key in own and pickling.digest(_sendable(value, module, place), module)
                    shared[mark.address] = value if digest == mark.digest else sent()[place]
                if shared[mark.address] is not value:
                    changes.append((holder, key, shared[mark.address]))
            elif key not in own or mark.kind != type(value).__qualname__:
                _report_unsent(module, place, mark, key in own and place[0] not in state.assigned)
            elif mark.parts is not None:
                compare(place, value, mark.parts)

    compare((), module, state.marks)  # all first, since a pickle names what the module holds
    for change in changes:
        _assign(*change)


def _report_unsent(module: ModuleType, place: Place, mark: Mark, was_replaced: bool) -> None:
    """Unless the script has replaced a value, it may be a cache that the module fills again."""
    text = (
        f"{'.'.join(map(str, (module.__name__, *place)))} holds a {mark.kind}, which cannot be "
        f"sent to a worker process, and which importing {module.__name__} does not make. Make it "
        f"there, or in the __init__ of the trainer or the simulator."
    )
    if was_replaced:
        raise InputError(text)
    if not place[0].startswith("_"):
        logger.warning("%s", text)


def _parts(holder: Any) -> dict[Any, Any]:
    """Without what Python, or a library's metaclass, keeps there for itself."""
    if isinstance(holder, dict):
        return {key: x for key, x in holder.items() if type(key) in _PLAIN}
    if isinstance(holder, list):
        return dict(enumerate(holder))

    def is_part(name: str, value: Any) -> bool:
        if name.startswith("__") and name.endswith("__"):
            return type(value) in _METHODS
        are_modules = type(holder) is type(value) is ModuleType
        return not (are_modules and value.__name__ == f"{holder.__name__}.{name}")

    return {name: x for name, x in list(vars(holder).items()) if is_part(name, x)}


def _assign(holder: Any, key: Any, value: Any) -> None:
    if value is _ABSENT:
        _remove(holder, key)
    elif isinstance(holder, type):
        setattr(holder, key, value)
    elif isinstance(holder, list):
        holder[key : key + 1] = [value]
    else:
        (holder if isinstance(holder, dict) else vars(holder))[key] = value


def _remove(holder: Any, key: Any) -> None:
    if isinstance(holder, type):
        delattr(holder, key)
    elif isinstance(holder, list):
        del holder[key:]
    else:
        del (holder if isinstance(holder, dict) else vars(holder))[key]


def _is_container(value: Any, module: ModuleType) -> bool:
    """A library's own object, such as a queue or a connection, is left whole."""
    is_own = type(value).__module__ == module.__name__ and hasattr(value, "__dict__")
    return is_own or issubclass(type(value), dict | list | SimpleNamespace)


def _is_named(value: Any, module: ModuleType, place: Place) -> bool:
    return (value.__module__, tuple(value.__qualname__.split("."))) == (module.__name__, place)


def _sendable(value: Any, module: ModuleType, place: Place) -> Any:
    """A function would be pickled as its name, which says nothing at the place of that name."""
    if type(value) in (staticmethod, classmethod):
        return type(value)(_sendable(value.__func__, module, place))
    is_at_home = type(value) is FunctionType and _is_named(value, module, place)
    return pickling.twin(value) if is_at_home else value


@functools.lru_cache(maxsize=1024)
def _assigned_globals(source: bytes) -> tuple[frozenset[str], frozenset[str]]:
    """Those that functions assign, and the private ones that they assign only after a look at them.

    A flag or a handle of the second kind, as in `if not _started`, tells of one process alone.
    """
    assigned, outright = set[str](), set[str]()
    for function in ast.walk(ast.parse(source)) if b"global" in source else ():
        nodes = list(ast.walk(function)) if isinstance(function, ast.FunctionDef) else []
        declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        tests = (x for node in nodes if isinstance(node, ast.If) for x in ast.walk(node.test))
        assigned |= declared
        outright |= declared - {node.id for node in tests if isinstance(node, ast.Name)}
    return frozenset(assigned), frozenset(x for x in assigned - outright if x.startswith("_"))
