"""From sweeping overrides to each job's own."""

import itertools
import math
import re
from collections.abc import Sequence

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep

from evosweep.config.compose import quote_text
from evosweep.core.errors import InputError
from evosweep.core.nested import check_override

MAX_JOBS = 10_000


def quote_choices(override: str) -> str:
    """`quote_text` for a sweep, where a comma separates names."""
    key, _, value = override.partition("=")
    if quote_text(override) == override or re.fullmatch(r"(choice|range)\(.*\)", value):
        return override
    parts = (quote_text(f"{key}={part}").partition("=")[2] for part in value.split(","))
    return f"{key}={','.join(parts)}"


def swept_keys(overrides: Sequence[str]) -> list[str]:
    for text in overrides:  # which are parsed here for the first time
        check_override(text)
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    return [override.get_key_element() for override in parsed if override.is_sweep_override()]


def interval_keys(overrides: Sequence[str]) -> list[str]:
    """Those whose interval gives fractions, as it does unless it is inside `int()`."""
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    values = {override.key_or_group: override.value() for override in parsed}
    return [
        key
        for key, value in values.items()
        if isinstance(value, IntervalSweep) and isinstance(value.start, float)
    ]


def expand(overrides: Sequence[str], loader: ConfigLoader) -> list[tuple[str, ...]]:
    """Every combination, with the last key changing fastest. A repeated key's last value holds."""
    parsed = OverridesParser.create(loader).parse_overrides(list(overrides))
    choices = {override.get_key_element(): _choices(override) for override in parsed}
    sizes = {key: len(values) for key, values in choices.items() if len(values) > 1}
    check_size(math.prod(sizes.values()), " × ".join(sizes))
    return list(itertools.product(*choices.values()))


def check_size(jobs: float, key: str) -> None:
    if jobs > MAX_JOBS:
        raise InputError(f"{key}: a sweep has at most {MAX_JOBS:,} jobs, and this has {jobs:,.0f}.")


def check_shuffles(overrides: Sequence[str]) -> None:
    """A sweeper draws from a range of any length, but writes a shuffled one out."""
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        if isinstance(value := override.value(), RangeSweep) and value.shuffle:
            _choices(override)


def _choices(override: Override) -> list[str]:
    key, value = override.get_key_element(), override.value()
    if not override.is_sweep_override():
        return [str(override.input_line)]
    if not override.is_discrete_sweep():
        raise InputError(f"{key}: an interval needs sweeper=optuna. A grid takes a,b,c or range().")
    if isinstance(value, RangeSweep):
        length = (value.stop - value.start) / value.step if value.step else math.nan  # type: ignore[operator]
        if not length > 0:
            raise InputError(f"{override.input_line}: this range is empty.")
        check_size(length, key)  # before it is written out
    if not (values := [f"{key}={text}" for text in override.sweep_string_iterator()]):
        raise InputError(f"{override.input_line}: nothing matches.")
    return values
