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


def merged(old: Any, new: Any) -> Any:
    """The new values in place of the old, section by section."""
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    return {**old, **{name: merged(old.get(name), value) for name, value in new.items()}}


def lies_in(key: str, *sections: str) -> bool:
    """Whether a dotted key is one of these, or is inside one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)
