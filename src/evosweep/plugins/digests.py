"""Hashes of what a user's objects compute, so that a run is never reused for something else."""

import bisect
import dis
import hashlib
import inspect
import itertools
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Set
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from evosweep.plugins import sources

_ONLY_ADDS = ("append", "extend", "add", "write")
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")


def of_traced(function: Callable[..., Any], *abstract_args: Any) -> str:
    """Of the program that JAX makes of the function, with every constant that it reads."""
    import jax

    # A new function each time, since JAX remembers the trace of one that it has seen.
    traced = jax.jit(lambda *args: function(*args)).trace(*abstract_args)
    program = traced.lower(lowering_platforms=("cpu",)).as_text()
    return of_value(re.sub(r'backend_config = "\d+"', "", program))  # a callback's address


def of_value(value: Any) -> str:
    """Of plain data, or of Python code with the globals, closures and attributes that it reads."""
    digest = hashlib.sha256()
    for part in _parts(value, ()):
        digest.update(b"%d:%b" % (len(part), part))
    return digest.hexdigest()[:16]


def _parts(value: Any, within: tuple[int, ...]) -> Iterator[bytes]:
    if isinstance(value, str | bytes | int | float | complex | None):
        yield ascii(value).encode()
    elif id(value) in within:
        yield b"cycle"
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield from (f"{value.dtype}{value.shape}".encode(), value.tobytes())
    else:
        contents = _contents(value)
        yield f"{type(value).__qualname__} of {len(contents)}".encode()
        for content in contents:
            yield from _parts(content, (*within, id(value)))


def _contents(value: Any) -> list[Any]:
    """All that makes the value what it is. Installed code counts by its name."""
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, FunctionType):
        own = not sources.is_installed(Path(value.__code__.co_filename))
        return _function(value) if own else [value.__qualname__, _closure(value)]
    if isinstance(value, type):
        return _class(value) if _is_own(value.__module__) else [value.__qualname__]
    if isinstance(value, CodeType):
        return _instructions(value)
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Set):
        return sorted(map(of_value, value))
    if isinstance(value, list | tuple):
        return list(value)
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if (torch := sys.modules.get("torch")) and torch.is_tensor(value):
        # Its pickle holds an address, and NumPy lacks some of its types.
        plain = value.detach().cpu().to_dense()
        return [str(plain.dtype), (plain.double() if plain.is_floating_point() else plain).numpy()]
    try:
        reduced = value.__reduce_ex__(4)  # what pickle would store of it
    except Exception:  # such as an open file or a lock, which computes nothing
        return []
    return [list(x) if isinstance(x, Iterator) else x for x in reduced]


def _function(function: FunctionType) -> list[Any]:
    codes = list(_nested(function.__code__))
    visible = function.__globals__ | _closure(function)
    read = {name: visible[name] for code in codes for name in _names_read(code) if name in visible}
    attributes = [name for code in codes for name in code.co_names]
    through_modules = list(_attributes(list(read.values()), attributes, ()))
    defaults = function.__defaults__, function.__kwdefaults__
    return [function.__code__, defaults, read, through_modules]


def _instructions(code: CodeType) -> list[Any]:
    """Without what a docstring or a line break changes: offsets, numbers of constants, no-ops."""
    kept = [i for i in dis.get_instructions(code) if i.opname not in ("NOP", "EXTENDED_ARG")]
    offsets = [instruction.offset for instruction in kept]

    def argument(instruction: dis.Instruction) -> Any:
        if instruction.opcode in dis.hasjrel:
            return bisect.bisect_left(offsets, instruction.argval)
        if instruction.opcode in dis.hasconst:
            return code.co_consts[instruction.arg or 0]
        return instruction.argrepr or instruction.arg

    return [(instruction.opname, argument(instruction)) for instruction in kept]


def _attributes(values: list[Any], names: list[str], within: tuple[Any, ...]) -> Iterator[Any]:
    """What code with these names may read in the user's modules, as in `tasks.settings.SCALE`."""
    for module in filter(inspect.ismodule, values):
        if module not in within and _is_own(module.__name__):
            found = [vars(module)[name] for name in names if name in vars(module)]
            yield from (*found, *_attributes(found, names, (*within, module)))


def _names_read(code: CodeType) -> Iterator[str]:
    """A list that is only added to, such as a log, changes no result."""
    for load, following in itertools.pairwise(dis.get_instructions(code)):
        only_adds = (
            following.opname in ("LOAD_METHOD", "LOAD_ATTR") and following.argval in _ONLY_ADDS
        )
        if load.opname in _LOADS and not only_adds:
            yield load.argval


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _nested(inner)


def _closure(function: FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}


def _class(cls: type) -> list[Any]:
    def is_written_by_user(name: str, value: Any) -> bool:
        return not name.startswith(("__", "_abc_")) or inspect.isfunction(value)

    return [cls.__bases__, {k: v for k, v in vars(cls).items() if is_written_by_user(k, v)}]


def _is_own(module: str) -> bool:
    if file := getattr(sys.modules.get(module), "__file__", None):
        return not sources.is_installed(Path(file))
    return module.partition(".")[0] not in sys.stdlib_module_names
