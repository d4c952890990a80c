"""A `grid` in `params.yaml`: lists of values, of which an arm trains every combination."""

import itertools
import json
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from evosweep.core.errors import InputError
from evosweep.core.nested import flatten, lies_in

Axes = dict[str, list[Any]]
"""By dotted key, such as `use.env` or `learner.lr`."""

MOST_POINTS = 10_000
_LONGEST_NAME = 200  # bytes


class Point(NamedTuple):
    """One combination of a grid's values.

    Attributes:
        name: Of its folder.
        variant: What tells it from others in the same environment, such as `population=8`.
        settings: Like an arm's.
    """

    name: str
    variant: list[str]
    settings: dict[str, Any]


def axes_of(grid: Mapping[str, Any], where: str) -> Axes:
    axes = flatten(grid)
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{where}.{key}: expected a list of values to try, got {values!r}.")
        names = [_safe(_text(value)).casefold() for value in values]
        if twice := [v for v, name in zip(values, names, strict=True) if names.count(name) > 1]:
            raise InputError(f"{where}.{key}: {twice[0]!r} and {twice[1]!r} would share a folder.")
    return axes


def points(axes: Axes, where: str) -> list[Point]:
    """Without axes there is one point, which has no name and sets nothing."""
    if (size := math.prod(map(len, axes.values()))) > MOST_POINTS:
        raise InputError(f"{where}: its grid has {size:,} points, and at most {MOST_POINTS:,} may.")
    chosen = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
    return [_point(values, where) for values in chosen]


def _point(values: Mapping[str, Any], where: str) -> Point:
    texts = {key: f"{key.removeprefix('use.')}={_text(value)}" for key, value in values.items()}
    name = _safe(",".join(texts.values()))
    if len(name.encode()) > _LONGEST_NAME:
        raise InputError(
            f"{where}: {name[:40]}… is too long to name a folder. Put such values into presets in "
            f"conf/, and list those under grid.use."
        )
    variant = [text for key, text in texts.items() if not lies_in(key, "use.env", "env")]
    choices = {k.removeprefix("use."): x for k, x in values.items() if k.startswith("use.")}
    settings = {key: value for key, value in values.items() if not key.startswith("use.")}
    return Point(name, variant, {"use": choices} | settings)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    text = json.dumps(value, separators=(",", "="), ensure_ascii=False, default=str)
    return text.replace('"', "")


def _safe(name: str) -> str:
    """Fit for a folder, and for a shell without quotes."""
    return re.sub(r"[^\w.,=+-]+", "_", re.sub(r"[\[\]{}]", "", name))
