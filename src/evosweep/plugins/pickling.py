"""Pickling the user's objects and modules for a worker, where their script has never run.

A script may have set a module's globals, changed them in place, set attributes of its classes or
replaced its functions. So the module is taken apart into values, each of which is pickled. A worker
does the same with its own import, and replaces the values that differ. The others stay the objects
that the import made, and so does what cannot be pickled, such as a lock.
"""

import ast
import functools
import hashlib
import io
import logging
import marshal
import pickle
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import PosixPath
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import cloudpickle

from evosweep.core.errors import InputError

SCRIPT = "__main__"

logger = logging.getLogger(__name__)

Place = tuple[Any, ...]
"""The attributes and keys that lead from a module to a value."""

_PLAIN = (str, bytes, bool, int, float, PosixPath, type(None))
_METHODS = (FunctionType, staticmethod, classmethod)
_ABSENT = object()


def dumps(thing: Any, module: ModuleType | None = None) -> bytes:
    """`module` is the one that holds it, if a worker is to put it there."""
    file = io.BytesIO()
    pickler = _Pickler(file, module)
    pickler.dump(thing)
    pickler.dump(dict(pickler.of_script))
    return file.getvalue()


def loads(pickled: bytes) -> Any:
    """The script's classes and functions get their names, which the user's own pickles look up."""
    unpickler = pickle.Unpickler(io.BytesIO(pickled))
    thing = unpickler.load()
    for name, value in unpickler.load().items():
        value.__qualname__ = name  # which cloudpickle cuts short for a class within a class
        if name.isidentifier():
            setattr(sys.modules[SCRIPT], name, value)
    return thing


def _digest(thing: Any, module: ModuleType | None = None) -> bytes | None:
    """Of its pickle, if it has one."""
    hashed = hashlib.sha256()
    try:
        _Pickler(SimpleNamespace(write=hashed.update), module).dump(thing)
    except Exception:  # pickling runs the objects' own code
        return None
    return hashed.digest()


def _twin(function: FunctionType) -> FunctionType:
    """The same function as another object, which is pickled whole since no name leads to it."""
    made = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    _set_attributes(made, _attributes(function))
    return made


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def __init__(self, file: Any, module: ModuleType | None) -> None:
        super().__init__(file)
        self._module = module
        self.of_script: dict[str, Any] = {}

    def reducer_override(self, value: Any) -> Any:
        if issubclass(type(value), type | FunctionType) and value.__module__ == SCRIPT:
            self.of_script[value.__qualname__] = value
        reduced = self._module and _reduced_within(self._module, value)
        return reduced or super().reducer_override(value)


def _reduced_within(module: ModuleType, value: Any) -> tuple[Any, ...] | None:
    """A function keeps its module's globals and its cells, where cloudpickle would copy them."""
    if type(value) is object:  # a sentinel, which is nothing but its identity
        return next(((getattr, (module, k)) for k, x in vars(module).items() if x is value), None)
    if type(value) is CodeType:  # in a version that does not depend on which texts are interned
        return marshal.loads, (marshal.dumps(value, 2),)
    if type(value) is CellType and value != CellType():
        return _cell, (), {"cell_contents": value.cell_contents}, None, None, _set_attributes
    if type(value) is FunctionType and not _is_found_by_name(value):
        home = value.__globals__.get("__name__", SCRIPT)
        if home != SCRIPT and getattr(sys.modules.get(home), "__dict__", None) is value.__globals__:
            made_of = value.__code__, home, value.__closure__
            return _function, made_of, _attributes(value), None, None, _set_attributes
    return None


def _is_found_by_name(function: FunctionType) -> bool:
    found: Any = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is function


def _attributes(function: FunctionType) -> dict[str, Any]:
    names = "__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__", "__dict__"
    return {name: getattr(function, name) for name in names}


def _set_attributes(made: Any, attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(made, name, value)


def _function(code: CodeType, home: str, closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, vars(import_module(home)), closure=closure)


def _cell() -> CellType:
    return CellType()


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
            if digest := _digest(sendable, module):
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
    return State(marks, dumps(values, module), assigned, settings)


def restore(module: ModuleType, state: State, shared: dict[int, Any]) -> None:
    """`shared` holds, by address, the objects that modules have been given so far."""
    sent = functools.cache(lambda: loads(state.pickled))
    changes: list[tuple[Any, Any, Any]] = []

    def compare(within: Place, holder: Any, marks: Mapping[Any, Mark]) -> None:
        own = _parts(holder)
        changes.extend((holder, key, _ABSENT) for key in own.keys() - marks.keys())
        for key, mark in marks.items():
            place, value = (*within, key), own.get(key, _ABSENT)
            if mark.digest:
                if mark.address not in shared:
                    digest = key in own and _digest(_sendable(value, module, place), module)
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
    return _twin(value) if is_at_home else value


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
