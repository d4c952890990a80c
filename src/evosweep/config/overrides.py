"""Writing nested settings in the grammar of Hydra's overrides."""

from collections.abc import Iterator, Mapping
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from evosweep.core.nested import flatten


def as_overrides(settings: Mapping[str, Any]) -> Iterator[str]:
    # An entry of the space stays in one piece, so that a whole one can replace an earlier one.
    for key, value in flatten(settings, is_leaf=_is_space_entry).items():
        if value != {}:
            yield f"{key}={_literal(value)}"


def _is_space_entry(key: str) -> bool:
    return key.rpartition(".")[0] == "space"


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
