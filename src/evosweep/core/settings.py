"""The building blocks of the config's schema, and validation with errors that name the key."""

import contextlib
import math
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictStr,
    TypeAdapter,
    ValidationError,
)

from evosweep.core.errors import InputError, suggest


class Settings(BaseModel):
    """A section of the config. A new key needs its value for stored runs in `ADDED_KEYS`."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


def _as_number(value: Any) -> Any:
    """Lets a quoted `1e5` count as a whole number, and stops `true` from counting as 1."""
    if isinstance(value, bool):
        raise ValueError("expected a number")
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return float(value)
    return value


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_as_number)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Natural = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_as_number)]
Count = Annotated[int, Field(ge=1, lt=2**31), BeforeValidator(_as_number)]
Whole = Annotated[int, Field(gt=-(2**53), lt=2**53), BeforeValidator(_as_number)]
LargeCount = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_as_number)]


class Hyperparameter(NamedTuple):
    """A searchable number: its default, and the closed range in which it makes sense.

    A count is of the kind `int`. A trainer's can also be a `str` or a `bool`.
    """

    default: Any
    minimum: float = 0.0
    maximum: float = math.inf
    kind: type = float


def validate(schema: Any, value: Any, key: str = "") -> Any:
    try:
        return TypeAdapter(schema).validate_python(value)
    except ValidationError as error:
        raise InputError(_explain(schema, error, key)) from None


def validate_fields(schema: type[BaseModel], given: Mapping[str, Any], key: str = "") -> Any:
    """For a section whose other keys, such as hyperparameters, are not the schema's concern."""
    return validate(schema, {k: x for k, x in given.items() if k in schema.model_fields}, key)


def as_kind(kind: type, value: Any, key: str) -> Any:
    """A hyperparameter's value as the kind that it has."""
    return validate({float: Number, int: Whole, str: StrictStr, bool: StrictBool}[kind], value, key)


def section(config: Mapping[str, Any], key: str) -> dict[str, Any]:
    entries: dict[str, Any] = validate(dict, config.get(key), key)
    return entries


def optional_section(value: Any, key: str) -> dict[str, Any]:
    return validate(dict | None, value, key) or {}


def _explain(schema: Any, error: ValidationError, key: str) -> str:
    """Pydantic's message on one line, under the key as the user writes it."""
    # A misspelt key also leaves the right one missing, so it is the better thing to report.
    problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    problem, path = problems[0], [key] if key else []
    if isinstance(cause := problem.get("ctx", {}).get("error"), InputError):
        return str(cause)
    for part in map(str, problem["loc"]):
        fields: dict[str, Any] = getattr(schema, "model_fields", {})
        if problem["type"] == "extra_forbidden" and fields and part not in fields:
            return f"{'.'.join([*path, part])}: unknown key. {suggest(part, fields)}"
        # Anything else in `loc` names a member of a union, which is no key.
        if part in fields or getattr(schema, "__origin__", None) is dict:
            path.append(part)
        schema = fields[part].annotation if part in fields else None

    where = ".".join(path)
    message = problem["msg"].removeprefix("Value error, ")
    message += "".join(
        f" or {other['ctx']['expected']}"
        for other in problems[1:]
        if other["type"] == "literal_error"
        and other["loc"][:-1] == problem["loc"][:-1] != ()
        and other["input"] == problem["input"]
    )
    if isinstance(problem["input"], Mapping):
        return f"{where}: {message}."
    return f"{where}: {message}, got {problem['input']!r}."
