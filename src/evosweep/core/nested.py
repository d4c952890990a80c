"""Nested dictionaries, such as configs, and their flat form."""

from collections.abc import Callable, Mapping
from typing import Any


def flatten(
    nested: Mapping[Any, Any],
    separator: str = ".",
    is_leaf: Callable[[str], bool] = lambda key: False,
    prefix: str = "",
) -> dict[str, Any]:
    """Every value under its full key, such as `learner.lr`. `is_leaf` keeps a section whole."""
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and not is_leaf(key):
            flat |= flatten(value, separator, is_leaf, key + separator)
        else:
            flat[key] = value
    return flat


def lies_in(key: str, *sections: str) -> bool:
    """Whether a dotted key is one of these, or is inside one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def merged(old: Any, new: Any) -> Any:
    """`new`, where each dictionary also has the other entries of its counterpart in `old`."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {**old, **{name: merged(old.get(name), value) for name, value in new.items()}}


def changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """The least that has to be merged into `old` to give it the values of `new`."""
    return {
        name: changed(old[name], value)
        if isinstance(value, dict) and isinstance(old.get(name), dict)
        else value
        for name, value in new.items()
        if name not in old or old[name] != value
    }
