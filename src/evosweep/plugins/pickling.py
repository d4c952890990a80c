"""Pickling the user's objects for a worker, where their script has never run."""

import hashlib
import io
import marshal
import pickle
import sys
from collections.abc import Mapping
from importlib import import_module
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

SCRIPT = "__main__"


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


def digest(thing: Any, module: ModuleType | None = None) -> bytes | None:
    """Of its pickle, if it has one."""
    hashed = hashlib.sha256()
    try:
        _Pickler(SimpleNamespace(write=hashed.update), module).dump(thing)
    except Exception:  # pickling runs the objects' own code
        return None
    return hashed.digest()


def twin(function: FunctionType) -> FunctionType:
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
