"""The arguments of the user's code, such as `env.params`: as it gets them, and as recorded.

The record is JSON, in which two kinds of text stand for something else:

- a text with `${oc.env:NAME}` for what that gives in the process which calls the code;
- `!python (3, 4)` for a value that JSON cannot hold. Such an expression is the same in every
  process. It is read by the few rules at the end of this file, and never run.
"""

import ast
import contextlib
import importlib
import math
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import core_schema

from evosweep.core.digests import digest_of_value, importable_name, imported
from evosweep.core.errors import InputError, keep_secret
from evosweep.core.nested import MAX_DEPTH, merged

REFERENCE = "${oc.env:"
PYTHON = "!python "

_IMPORTED = "imported"  # a class, a function or a member of an enum, by its name
_UNRECORDED = "unrecorded"  # anything else, by its type and a hash of its content

_LARGEST_ARRAY = 256  # that is written out
_NUMBER_TYPES = "?bhilqBHILQefdFD"  # those whose values Python's own numbers hold exactly
_VARIABLE = re.compile(r"\$\{oc\.env:([^,${}]*)([,}])")


class Arguments(Mapping[str, Any]):
    """By name. A value that is not at hand is rebuilt from its record when it is first asked for.

    It is dumped and printed as its record, so that nothing else gets into a file or a log.
    """

    def __init__(self, record: Mapping[str, Any] = {}, values: Mapping[str, Any] = {}) -> None:
        self.record, self._values = dict(record), dict(values)

    @classmethod
    def from_python(cls, values: Mapping[str, Any]) -> "Arguments":
        """Each stands for itself, whatever it holds."""
        return cls({name: record_of(value) for name, value in values.items()}, values)

    @classmethod
    def from_config(cls, given: Any) -> "Arguments":
        """What JSON can hold is taken as a record."""
        if isinstance(given, cls):
            return given
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise ValueError("expected a dictionary of arguments by name")
        others = cls.from_python({name: x for name, x in given.items() if not _is_json(x)})
        return cls({**given, **others.record}, others._values)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        dump = core_schema.plain_serializer_function_ser_schema(lambda x: cls.from_config(x).record)
        return core_schema.no_info_plain_validator_function(cls.from_config, serialization=dump)

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            self._values[name] = _rebuilt(self.record[name], name)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.record)

    def __len__(self) -> int:
        return len(self.record)

    def __contains__(self, name: object) -> bool:
        return name in self.record

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Arguments):
            return self.record == other.record
        return super().__eq__(other)

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}

    def __repr__(self) -> str:
        return repr(self.record)

    def rebuild(self) -> None:
        """Raises `InputError` now if a value cannot be had."""
        self._values = dict(self)

    def only(self, names: Collection[str]) -> "Arguments":
        record = {name: x for name, x in self.record.items() if name in names}
        return Arguments(record, {name: x for name, x in self._values.items() if name in names})

    def updated(self, changes: Mapping[str, Any]) -> "Arguments":
        """With these changes. As in a config, a dictionary keeps the entries left out."""
        new = Arguments.from_config(changes)
        record = merged(self.record, new.record)
        values = {name: x for name, x in self._values.items() if name not in new}
        for name, value in new._values.items():
            is_whole = record[name] == new.record[name]
            values[name] = value if is_whole else merged(self[name], value)
        return Arguments(record, values)

    def converted(self, convert: Callable[[str, Any], Any]) -> "Arguments":
        """With what `convert` makes of each name and value that may have been typed as text."""
        record, values = dict(self.record), dict(self)
        for name, recorded in self.record.items():
            if isinstance(recorded, str) and recorded.startswith(PYTHON):
                continue
            try:
                values[name] = convert(name, values[name])
            except InputError as error:
                shown = str(error).replace(repr(values[name]), repr(recorded))
                raise InputError(shown) from None
            if isinstance(recorded, str | int | float) and not is_reference(recorded):
                record[name] = record_of(values[name])
        return Arguments(record, values)

    def unrecorded(self) -> list[str]:
        """The names of those that cannot be rebuilt from the record."""
        return [k for k, x in self.record.items() if _UNRECORDED in _calls(x)]

    def reaches_out(self) -> bool:
        """Whether rebuilding them would read a variable of the environment or import a module."""
        reads = any(map(is_reference, _texts(self.record)))
        return reads or _IMPORTED in _calls(self.record)


def record_of(value: Any, depth: int = 0) -> Any:
    """The record from which this very value is rebuilt, if it can be."""
    if depth > MAX_DEPTH:
        raise InputError(f"it is nested more than {MAX_DEPTH} levels deep.")
    if type(value) is list:
        return [record_of(part, depth + 1) for part in value]
    if is_section(value):
        return {name: record_of(part, depth + 1) for name, part in value.items()}
    if type(value) is not dict and _is_json(value) and not _could_be_misread(value):
        return value
    try:
        return PYTHON + _expression_of(value)
    except RecursionError:
        raise InputError("it is nested without end.") from None


def is_section(value: Any) -> bool:
    """Whether it is a dictionary whose entries can be told apart as dotted keys."""
    if type(value) is not dict or not value:
        return False
    return all(type(key) is str and key.isidentifier() and key.isascii() for key in value)


def expanded(reference: str) -> Any:
    """What a text with references gives in this process."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    for variable, ending in _VARIABLE.findall(reference):
        if variable in os.environ:
            keep_secret(os.environ[variable], f"{REFERENCE}{variable}}}")
        elif ending == "}":  # which leaves no room for a default
            raise InputError(f"the environment variable {variable} is not set")
    try:
        holder: Any = OmegaConf.to_container(OmegaConf.create([reference]), resolve=True)
    except OmegaConfBaseException:  # whose message may quote the value
        raise InputError("it cannot be filled in") from None
    return holder[0]


def _rebuilt(record: Any, name: str) -> Any:
    if isinstance(record, dict):
        return {key: _rebuilt(part, name) for key, part in record.items()}
    if isinstance(record, list):
        return [_rebuilt(part, name) for part in record]
    if is_reference(record):
        try:
            return expanded(record)
        except InputError as error:
            raise InputError(f"the argument {name} is {record}, and {error}.") from None
    if not (isinstance(record, str) and record.startswith(PYTHON)):
        return record
    if _UNRECORDED in _calls(record):
        raise InputError(
            f"the argument {name} was passed from Python, and cannot be rebuilt from its record, "
            f"{record[:200]}. Pass it again from Python: to train as before, and elsewhere in the "
            f"factory, as functools.partial(factory, {name}=…)."
        )
    return _value_of(record.removeprefix(PYTHON))


def is_reference(record: Any) -> bool:
    return isinstance(record, str) and REFERENCE in record and not record.startswith(PYTHON)


def _could_be_misread(value: Any) -> bool:
    """Whether it is a text that a config would take for a reference, an expression or a number."""
    if not isinstance(value, str):
        return False
    with contextlib.suppress(ValueError):
        float(value)
        return True
    return REFERENCE in value or value.startswith(PYTHON)


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(part) for key, part in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    if type(value) is float:
        return math.isfinite(value)
    return type(value) in (str, int, bool, type(None))


def _texts(record: Any) -> Iterator[str]:
    if isinstance(record, str):
        yield record
    elif isinstance(record, dict | list):
        for part in record.values() if isinstance(record, dict) else record:
            yield from _texts(part)


def _calls(record: Any) -> set[str]:
    """The names that reading its expressions would call."""
    written = (text.removeprefix(PYTHON) for text in _texts(record) if text.startswith(PYTHON))
    nodes = (node for expression in written for node in ast.walk(_parsed(expression)))
    return {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}


def _expression_of(value: Any) -> str:
    kind = type(value)
    if kind in (str, bytes, int, bool, range, type(None)):
        return ascii(value)
    if kind is float:
        return repr(value) if math.isfinite(value) else f"float('{value}')"
    if kind is complex:
        return f"complex({_expression_of(value.real)}, {_expression_of(value.imag)})"
    if kind is list:
        return f"[{', '.join(map(_expression_of, value))}]"
    if kind is tuple:
        return f"({', '.join(map(_expression_of, value))}{',' * (len(value) == 1)})"
    if kind in (set, frozenset):
        return f"{kind.__name__}({', '.join(sorted(map(_expression_of, value)))})"
    if kind is dict:
        entries = (f"{_expression_of(key)}: {_expression_of(x)}" for key, x in value.items())
        return f"{{{', '.join(entries)}}}"
    if kind is type(Path()):
        return f"Path({str(value)!a})"
    maker = _array_maker(value)
    if maker and 0 < value.size <= _LARGEST_ARRAY:
        return f"{maker}({_expression_of(value.tolist())}, '{value.dtype}')"
    if name := importable_name(value):
        return f"{_IMPORTED}({name!a})"
    name = getattr(value, "__name__", kind.__name__)
    return f"{_UNRECORDED}({name!a}, '{digest_of_value(value)}')"


def _value_of(expression: str) -> Any:
    """The inverse of `_expression_of`, if nothing in it is `_UNRECORDED`."""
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


def _array_maker(value: Any) -> str | None:
    """Which of the makers gives an array like it, if it is an array of plain numbers."""
    maker: str | None
    if type(value) is np.ndarray:
        maker = "array"
    elif isinstance(value, np.generic):
        maker = "scalar"
    elif "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array):
        maker = None if getattr(value, "weak_type", False) else "jax_array"
    else:
        return None
    return maker if getattr(value.dtype, "char", "O") in _NUMBER_TYPES else None


_MAKERS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in (float, complex, range, Path)},
    "set": lambda *parts: set(parts),
    "frozenset": lambda *parts: frozenset(parts),
    "array": _array,
    "scalar": lambda value, dtype: _array(value, dtype)[()],
    "jax_array": _jax_array,
    _IMPORTED: imported,
}
