"""Nested settings to and from the grammar of Hydra's overrides."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf

from evosweep.core import limits
from evosweep.core.errors import InputError
from evosweep.core.goal import as_key
from evosweep.core.nested import flatten


def as_overrides(settings: Mapping[str, Any]) -> Iterator[str]:
    # An entry of the space stays in one piece, so that a whole one can replace an earlier one.
    for key, value in flatten(settings, is_leaf=_is_space_entry).items():
        if value != {}:
            yield f"{_spelled(key)}={_literal(value)}"


def as_settings(overrides: Sequence[str], key: str) -> dict[str, Any]:
    """The inverse of `as_overrides`, for texts that were given as `key`."""
    settings = OmegaConf.create()
    for text in overrides:
        limits.check_override(text)
        try:
            override = OverridesParser.create().parse_override(text)
        except HydraException:
            raise InputError(f"{key}: expected NAME=VALUE, got '{text}'.") from None
        if override.is_sweep_override() or override.is_delete():
            raise InputError(f"{key}: expected NAME=VALUE with one value, got '{text}'.")
        OmegaConf.update(settings, override.key_or_group, override.value())
    return cast(dict[str, Any], OmegaConf.to_container(settings))


def _spelled(key: str) -> str:
    """The name of a task's metric may hold characters that a key cannot."""
    found = re.fullmatch(r"(metrics\.|(?:space\.|anneal\.)?reward\.)(.+)", key)
    return found[1] + as_key(found[2]) if found else key


def _is_space_entry(key: str) -> bool:
    return key.rpartition(".")[0] in ("space", "space.reward") and key != "space.reward"


def _literal(value: Any) -> str:
    match value:
        case None:
            return "null"
        case bool() | int() | float():
            return repr(value)
        case list():
            return f"[{','.join(map(_literal, value))}]"
        case dict():
            return f"{{{','.join(f'{key}:{_literal(part)}' for key, part in value.items())}}}"
    return QuotedString(str(value), Quote.single).with_quotes()
