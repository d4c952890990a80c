"""Validating a section of the config, with errors that name the key."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, StrictBool, StrictStr, TypeAdapter, ValidationError

from evosweep.core.errors import InputError, suggest
from evosweep.core.settings import Number, Whole


def validate(schema: Any, value: Any, key: str = "") -> Any:
    try:
        return TypeAdapter(schema).validate_python(value)
    except ValidationError as error:
        raise InputError(_explain(schema, error, key)) from None


def as_kind(kind: type, value: Any, key: str) -> Any:
    """A hyperparameter's value as the kind that it has."""
    return validate({float: Number, int: Whole, str: StrictStr, bool: StrictBool}[kind], value, key)


def section(config: Mapping[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(config.get(key), Mapping):
        raise InputError(f"{key}: expected a section of keys, got {config.get(key)!r}.")
    return dict(config[key])


def _explain(schema: Any, error: ValidationError, key: str) -> str:
    # A misspelt key also leaves the right one missing, so it is the better thing to report.
    problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    problem, path = problems[0], [key] if key else []
    if isinstance(cause := problem.get("ctx", {}).get("error"), InputError):
        return str(cause)
    for part in problem["loc"]:
        fields = schema.model_fields if _is_model(schema) else {}
        if problem["type"] == "extra_forbidden" and fields and part not in fields:
            return f"{'.'.join([*path, str(part)])}: unknown key. {suggest(str(part), fields)}"
        # Anything else in `loc` names a member of a union, which is no key.
        if part in fields or getattr(schema, "__origin__", None) is dict:
            path.append(str(part))
        schema = fields[part].annotation if part in fields else None

    where = ".".join(path)
    if problem["type"] == "missing":
        return f"{where}: a value is required."
    message = problem["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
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


def _is_model(schema: Any) -> bool:
    return isinstance(schema, type) and issubclass(schema, BaseModel)
