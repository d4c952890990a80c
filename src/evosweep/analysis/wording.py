"""Numbers and lists as people read them."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from evosweep.analysis.statistics import Estimate
from evosweep.core.space import is_label

NOTHING = "–"


def number(value: float | None, decimals: int | None = None, digits: int = 4) -> str:
    """With a fixed number of decimals, or else of significant digits."""
    if value is None or not math.isfinite(value):
        return NOTHING
    if decimals is None and 10**digits - 0.5 <= abs(value) < 1e9:
        decimals = 0
    fixed = decimals is not None and abs(value) < 1e9
    return f"{value:z.{decimals}f}" if fixed else f"{value:z.{digits}g}"


def value(hyperparameter: Any, digits: int = 4) -> str:
    """A number, or a trainer's text or boolean."""
    return (
        str(hyperparameter) if is_label(hyperparameter) else number(hyperparameter, digits=digits)
    )


def decimals_for(values: np.ndarray) -> int:
    """Enough for three digits of the largest value, and for two of the values' range."""
    if not values.any():
        return 0
    sizes = ((3, np.abs(values).max()), (2, np.ptp(values)))
    needed = [digits - 1 - math.floor(math.log10(size)) for digits, size in sizes if size]
    return int(np.clip(max(needed), 0, min(max(needed[0], 0) + 3, 12)))


def interval(estimate: Estimate, decimals: int) -> str:
    if math.isnan(estimate.low):
        return ""
    return f"[{number(estimate.low, decimals)}, {number(estimate.high, decimals)}]"


def estimate(estimate: Estimate, decimals: int) -> str:
    return f"{number(estimate.value, decimals)} {interval(estimate, decimals)}".rstrip()


def significance(p_value: float) -> str:
    return "< 0.001" if p_value < 0.001 else f"{p_value:.2g}"


def compact(value: float) -> str:
    """1250000 as 1.25M."""
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:z.4g}"


def steps(amount: int | None) -> str:
    return compact(amount) if amount else NOTHING


def seconds(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 100 else number(amount, digits=3)


def out_of(done: int, wanted: int | None) -> str:
    """A run that a budget of steps or seconds ends may want no number of generations."""
    return f"{done:,}" if wanted is None else f"{done:,} of {wanted:,}"


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def listing(items: Iterable[object], last: str = "and") -> str:
    """`a, b and c`, or the first few and how many more."""
    words = [str(item) for item in items]
    if len(words) > 6:
        words[5:] = [f"{len(words) - 5} others"]
    comma = "; " if any(", " in word for word in words) else ", "
    return f" {last} ".join(filter(None, [comma.join(words[:-1]), *words[-1:]]))
