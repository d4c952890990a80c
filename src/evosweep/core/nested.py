"""Nested dictionaries, such as configs: their flat form, merging them, and limits on their size.

The limits refuse what is short to write, but would exhaust the stack or the memory when read.
A value counts as one, and a long text as one more for every 100 characters. Only repeated values
are limited, since a config that spells out a long schedule is as large as its file.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from evosweep.core.errors import InputError, blaming

MAX_DEPTH = 32
MAX_REPEATED = 100_000

_REFERENCE = re.compile(r"\$\{\s*(?:oc\.(?:select|dict\.values)\s*:\s*)?(\.*)([^\s${}:,]*)(:?)")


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


def unflatten(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        for name in reversed(key.split(".")):
            value = {name: value}
        nested = merged(nested, value)
    return nested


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


@dataclass
class _Extent:
    """How many values a YAML node holds, and in how many levels, once its aliases are expanded."""

    values: int = 1
    levels: int = 0


def check_yaml(text: str | bytes, parse: Callable[[Any], Iterable[Any]] = yaml.parse) -> None:
    """Raises `InputError` for YAML beyond the limits. It reads the parser's events, not values.

    Args:
        text: The document.
        parse: That of the library which will load the text, whose errors pass through.
    """
    anchors: dict[str, _Extent] = {}
    parents, repeated = [_Extent()], 0
    for event in parse(text):
        kind = type(event).__name__  # PyYAML and ruamel.yaml name their classes alike
        if kind in ("MappingStartEvent", "SequenceStartEvent"):
            _check_depth(len(parents))
            anchors[event.anchor] = _Extent(levels=1)
            parents.append(anchors[event.anchor])
            continue
        if kind in ("MappingEndEvent", "SequenceEndEvent"):
            node = parents.pop()
        elif kind == "ScalarEvent":
            node = anchors[event.anchor] = _Extent(_size(event.value))
            _check_depth(_brackets(event.value) if "${" in event.value else 0)
        elif kind == "AliasEvent":
            node = anchors.get(event.anchor, _Extent())
            if any(node is parent for parent in parents):
                raise InputError(f"the alias *{event.anchor} is part of what it stands for.")
            _check_repeated(repeated := repeated + node.values, "aliases")
            _check_depth(len(parents) - 1 + node.levels)
        else:
            continue
        parents[-1].values += node.values
        parents[-1].levels = max(parents[-1].levels, node.levels + 1)


def check_override(override: str) -> None:
    """Raises `InputError` if the dots of its key and the brackets of its value nest too deeply."""
    key, _, value = override.partition("=")
    with blaming(key[:60]):
        _check_depth(key.count(".") + 1 + _brackets(value))


def check_interpolations(config: Any) -> None:
    """Raises `InputError` if the `${…}` in plain dictionaries and lists would repeat too much."""
    sizes: dict[tuple[Any, ...], int] = {}
    repeated = 0

    def expanded_size(path: tuple[Any, ...], node: Any, references: int) -> int:
        nonlocal repeated
        if path not in sizes:
            _check_depth(references)
            sizes[path] = 0  # OmegaConf reports a cycle itself
            targets = [_find(config, key) for key in _references(path, node)]
            copied = sum(expanded_size(*target, references + 1) for target in targets)
            _check_repeated(repeated := repeated + copied, "interpolations")
            own = (expanded_size((*path, k), v, references) for k, v in _children(node).items())
            sizes[path] = _size(node) + copied + sum(own)
        return sizes[path]

    expanded_size((), config, 0)


def _references(path: tuple[str, ...], node: Any) -> list[tuple[str, ...]]:
    """The keys that a text refers to. Leading dots count upward from the text's own key."""
    found = _REFERENCE.findall(node) if isinstance(node, str) else []
    return [
        (*(path[: -len(dots)] if dots else ()), *re.findall(r"[^.\[\]]+", key))
        for dots, key, is_resolver in found
        if key and not is_resolver
    ]


def _find(config: Any, path: tuple[str, ...]) -> tuple[tuple[str, ...], Any]:
    """The node at the path, or the interpolation that the path leads through."""
    for depth, name in enumerate(path):
        if isinstance(config, str):
            return path[:depth], config
        config = _children(config).get(name)
    return path, config


def _children(node: Any) -> dict[str, Any]:
    if isinstance(node, dict):
        return {str(key): value for key, value in node.items()}
    return {str(i): value for i, value in enumerate(node)} if isinstance(node, list) else {}


def _size(value: Any) -> int:
    return 1 + len(value) // 100 if isinstance(value, str) else 1


def _brackets(text: str) -> int:
    steps = (1 if bracket in "[{(" else -1 for bracket in re.findall(r"[][{}()]", text))
    return max(itertools.accumulate(steps, initial=0))


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"it is nested more than {MAX_DEPTH} levels deep, which is the limit.")


def _check_repeated(values: int, by: str) -> None:
    if values > MAX_REPEATED:
        raise InputError(f"its {by} repeat more than {MAX_REPEATED:,} values, which is the limit.")
