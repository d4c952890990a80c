"""Sorting a learner's hyperparameters into those that are searched and those that are fixed."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import ValidationError

from evosweep.core.errors import InputError, suggest
from evosweep.core.goal import WEIGHT, config_key
from evosweep.core.settings import Hyperparameter
from evosweep.core.space import (
    Dimension,
    Interval,
    SignedInterval,
    WholeInterval,
    choices_for,
    dimension,
    is_label,
)
from evosweep.core.validation import as_kind, validate

Known = Mapping[str, Hyperparameter]


def fixed_values(
    given: Mapping[str, Any], known: Known, settings: Collection[str]
) -> dict[str, Any]:
    """The hyperparameters that the config sets as `learner.<name>` or `reward.<name>`."""
    values = {}
    for name, value in given.items():
        if name not in known:
            raise InputError(f"learner.{name}: unknown key. {suggest(name, [*known, *settings])}")
        if value is not None:
            values[name] = as_kind(known[name].kind, value, config_key(name))
            check_range(config_key(name), values[name], known[name])
    return values


def search_space(
    default: Mapping[str, Any],
    asked: Mapping[str, Any],
    fixed: Collection[str],
    known: Known,
    settings: Collection[str],
) -> dict[str, Dimension]:
    """The learner's default space without what is fixed, changed as the config's `space` asks."""
    entries = {
        name: entry for name, entry in default.items() if name in known and name not in fixed
    }
    for name, entry in asked.items():
        _check_searchable(name, known, settings)
        if entry is not None and name in fixed:
            raise InputError(
                f"{config_key(name)} fixes a value that space.{name} searches. Drop one of them."
            )
        entries[name] = _changed(entries.get(name), entry)
    # Sorted, because the order decides which random numbers each name gets.
    return {
        name: _dimension(f"space.{name}", entry, known[name])
        for name, entry in sorted(entries.items())
        if entry is not None
    }


def is_whole(fields: Collection[str]) -> bool:
    """Whether an entry with these fields needs nothing from the one that it overrides."""
    return "choices" in fields or ("low" in fields and "high" in fields)


def is_contradictory(entry: Any) -> bool:
    """Whether an entry lacks nothing, and yet its fields do not go together."""
    if not isinstance(entry, Mapping) or not is_whole(entry):
        return False
    try:
        dimension(entry)
    except ValidationError:
        return True
    return False


def _check_searchable(name: str, known: Known, settings: Collection[str]) -> None:
    for key in (name, f"learner.{name}"):
        if key in settings:
            raise InputError(
                f"space.{name}: this setting changes array shapes or compiled code, so one "
                f"population cannot differ in it. Sweep it instead: evosweep train -m {key}=A,B"
            )
    if name not in known:
        raise InputError(
            f"space.{name}: the learner has no such hyperparameter. {suggest(name, known)}"
        )


def _changed(default: Any, entry: Any) -> Any:
    """An entry keeps the default's other fields, unless it is whole and they do not suit it."""
    if not isinstance(default, Mapping) or not isinstance(entry, Mapping):
        return entry
    merged = {**default, **entry}
    stands_alone = "choices" in merged or (is_whole(entry) and is_contradictory(merged))
    return entry if stands_alone else merged


def _dimension(key: str, entry: Any, allowed: Hyperparameter) -> Dimension:
    if not isinstance(entry, Mapping):
        raise InputError(
            f"{key}: expected {{low: …, high: …, scale: …}}, {{choices: […]}} or null, "
            f"got {entry!r}."
        )
    checked = _of_kind(key, entry, allowed)
    for extreme in checked.extremes:
        check_range(key, extreme, allowed)
    is_weight = key.startswith(f"space.{WEIGHT}")
    if is_weight and isinstance(checked, Interval) and checked.low <= 0 <= checked.high:
        return SignedInterval(**checked.model_dump())
    return checked


def _of_kind(key: str, entry: Mapping[str, Any], allowed: Hyperparameter) -> Dimension:
    kind = allowed.kind
    if kind is float:
        return validate(choices_for(kind) if "choices" in entry else Interval, entry, key)
    reason = f"Its default, {allowed.default!r}, makes it of type {kind.__name__}."
    if kind is int:
        reason += f" For fractions, write that default as {float(allowed.default)}."
    elif "choices" not in entry:
        raise InputError(f"{key}: expected {{choices: […]}}. {reason}")
    try:
        checked = validate(choices_for(kind) if "choices" in entry else WholeInterval, entry, key)
        for choice in getattr(checked, "choices", ()):
            as_kind(kind, choice, key)
    except InputError as error:
        raise InputError(f"{error} {reason}") from None
    return checked


def check_range(key: str, value: Any, allowed: Hyperparameter) -> None:
    if is_label(value):
        return
    if value < allowed.minimum:
        raise InputError(f"{key}: expected at least {allowed.minimum:g}, got {value:g}.")
    if value > allowed.maximum:
        raise InputError(f"{key}: expected at most {allowed.maximum:g}, got {value:g}.")
