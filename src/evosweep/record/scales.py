"""The scale on which reports and trackers draw a hyperparameter's recorded values."""

import math

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator

from evosweep.core.space import Choices, Dimension, Interval, Labels, is_label


def covering(dimension: Dimension | None, values: np.ndarray) -> Dimension:
    """A scale like that of the search, which holds all the values."""
    if isinstance(dimension, Labels) or any(map(is_label, values)):
        listed = dimension.choices if isinstance(dimension, Labels) else ()
        return Labels(choices=tuple(dict.fromkeys([*listed, *values.tolist()])))
    if isinstance(dimension, Choices) and np.isin(values, dimension.choices).all():
        return dimension
    extremes = [values.min(), values.max(), *(dimension.extremes if dimension else ())]
    low, high = float(min(extremes)), float(max(extremes))
    if math.isclose(low, high, abs_tol=1e-200):
        return Choices(choices=(low,))
    scale = dimension.scale if isinstance(dimension, Interval) else None
    if scale == "one_minus_log" and high < 1:
        return Interval(low=low, high=high, scale="one_minus_log")
    if ((low > 0 or high < 0) and scale == "log") or (
        low > 0 and scale is None and high > 10 * low
    ):
        return Interval(low=low, high=high, scale="log")
    return Interval(low=low, high=high)


def ticks_of(scale: Dimension) -> tuple[np.ndarray, list[str]]:
    """Their places in the unit interval, and their labels."""
    values = np.array(scale.choices) if isinstance(scale, Choices) else _round_values(scale)
    return scale.encode(values), [str(x) if is_label(x) else f"{x:z.6g}" for x in values]


def _round_values(interval: Interval) -> np.ndarray:
    low, high = interval.extremes
    locators = [MaxNLocator(bins, steps=[1, 2, 5, 10]) for bins in (4, 8)]
    options = [np.asarray(locator.tick_values(low, high)) for locator in locators]
    if interval.scale != "linear":
        # The scale is logarithmic in the distance from an origin, on one side of it.
        origin = 1 if interval.scale == "one_minus_log" else 0
        side = -1 if high < origin else 1
        distances = sorted(abs(bound - origin) for bound in (low, high))
        for multiples in ((1, 2, 5), (1, 3), (1,)):
            ticks = np.asarray(LogLocator(subs=multiples, numticks=7).tick_values(*distances))
            options.insert(0, origin + side * ticks)
    inside = [t[np.isclose(t, t.clip(low, high), rtol=1e-9, atol=0)] for t in options]
    return next((ticks for ticks in inside if len(ticks) >= 3), inside[-1])
