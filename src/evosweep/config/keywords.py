"""The keywords of `evosweep.train`. They become overrides, so that both are validated alike."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from evosweep.config.compose import compose, presets
from evosweep.config.overrides import as_overrides
from evosweep.core.errors import InputError
from evosweep.core.limits import MAX_DEPTH
from evosweep.plugins.factory import is_object

_PARTS = ("env", "learner", "scheduler")
_OPTIONAL_GROUPS = ("experiment", "tuning")


def compose_with(overrides: Sequence[str], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The composed config, in which keywords win. An object stands as its section's `factory`."""
    if isinstance(overrides, str):
        raise InputError(f"overrides: expected a list of strings, such as {overrides.split()}.")
    texts = list(overrides)
    if isinstance(overrides, Mapping) or not all(isinstance(text, str) for text in texts):
        raise InputError("overrides: expected a list of strings. Pass anything else by keyword.")

    objects = objects_in(keywords)
    for key, value in keywords.items():
        if key in _PARTS:
            texts += _part(key, value, has_object=key in objects)
        elif key in _OPTIONAL_GROUPS and value is None:
            texts += ["~tuning"] if key == "tuning" else []
        else:
            texts += as_overrides({key: _plain(value, key)})
    for text in texts:
        if re.match(r"-|\+*(cluster|sweeper)=", text):
            raise InputError(f"{text}: sweeps and launchers need the command, evosweep train.")
    composed = compose(texts)
    return composed | {key: composed[key] | {"factory": made} for key, made in objects.items()}


def objects_in(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The user's own objects by section, given alone or as its `factory`."""
    given = {key: keywords.get(key) for key in _PARTS}
    made = {k: v.get("factory") if isinstance(v, Mapping) else v for k, v in given.items()}
    return {key: value for key, value in made.items() if is_object(value)}


def _part(key: str, value: Any, has_object: bool) -> list[str]:
    """Chooses the part's preset, and then sets the keys of its section."""
    if not isinstance(value, Mapping) and not has_object:
        return list(as_overrides({key: _plain(value, key)}))
    section = dict(value) if isinstance(value, Mapping) else {}
    if has_object:
        section["factory"] = "object"
    if "factory" in section:
        preset = "custom"
    elif key == "env" and "suite" in section:
        preset = section["suite"]
    elif "name" in section and (key != "env" or section["name"] in presets(key)):
        preset = section.pop("name")
    else:
        preset = None
    chosen = as_overrides({} if preset is None else {key: preset})
    return [*chosen, *as_overrides({key: _plain(section, key)})]


def _plain(value: Any, key: str, depth: int = 0) -> Any:
    """The value as a config file could hold it."""
    if depth > MAX_DEPTH:
        raise InputError(f"{key[:60]}: it is nested more than {MAX_DEPTH} levels deep.")
    if hasattr(value, "tolist"):  # an array or a number from NumPy or JAX
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: _plain(part, f"{key}.{name}", depth + 1) for name, part in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(part, key, depth + 1) for part in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if is_object(value):
        raise InputError(
            f"{key}: expected a number, text, a list or a dictionary, got a {type(value).__name__}."
        )
    return value
