"""Charts that the browser draws, as plain data. `templates/charts.js` gives them to Plotly.

A chart costs a page a few kilobytes, and almost no time. So every run of a large study can have
its own, which figures from Matplotlib would not allow.
"""

import base64
import functools
import gzip
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from plotly.offline import get_plotlyjs

from evosweep.analysis import plotting, wording
from evosweep.analysis.caveats import FEWEST_SEEDS
from evosweep.analysis.comparison import Comparison, Contest
from evosweep.analysis.comparison_figures import (
    CLOCKS,
    arm_colours,
    measure_label,
    schedule_names,
    schedules_of,
)
from evosweep.analysis.history import finite
from evosweep.core.space import Dimension

Style = Literal["line", "steps", "dotted", "dots", "cloud", "bars", "branches"]
Data = dict[str, Any]

_DASHES = ("solid", "dash", "dashdot", "longdash")  # which tell apart arms of one colour
_MOST_POINTS = 200  # of a run that is drawn beside the means
_MOST_BANDS = 3  # at first: more of them blend into grey


class Key(NamedTuple):
    """An entry of the legend, which switches its series on and off.

    Attributes:
        dash: That of its lines, or `dots`.
        shade: The opacity of a key that stands for a band alone.
    """

    name: str
    colour: str
    dash: str = "solid"
    shade: float = 0


class Chart(NamedTuple):
    """Panels that share a legend.

    Attributes:
        views: The reader chooses one of these, each a name and the indices of its panels.
        choice: What the views differ in.
        bands: What the bands around the lines mean, if they have a switch of their own.
        shaded: Whether that switch is on at first.
        thinned: Whether some generations are left out.
    """

    keys: Sequence[Key]
    panels: Sequence[Data]
    views: Sequence[tuple[str, Sequence[int]]] = ()
    choice: str = ""
    bands: str = ""
    shaded: bool = True
    thinned: bool = False


@functools.cache
def packed_library() -> str:
    """plotly.js, compressed: as it comes, it would take nearly all of a page's 5 MB."""
    return base64.b64encode(gzip.compress(get_plotlyjs().encode(), 6, mtime=0)).decode()


def panel(title: str, x_title: str, y_title: str, drawn: Iterable[Data], **axis: Any) -> Data:
    """Axes and what they show.

    Args:
        axis: The y axis has a `range`, or else fits the lines shown and the values in `fit`. It
            may have `ticks` with `tickTexts`, and dotted `bounds`. Lines along a `continuous`
            x axis can be read between their points.
    """
    return {"title": title, "xTitle": x_title, "yTitle": y_title, "series": list(drawn), **axis}


def series(key: int, x: Any, style: Style = "line", **parts: Any) -> Data:
    """A line `y`, a band from `low` to `high`, or both.

    Pointing at it shows those numbers, or else its `text`, under its key's name or its own `name`.
    """
    numeric = {name: numbers(x) for name, x in parts.items() if name in ("y", "low", "high")}
    return {"key": key, "style": style, "x": numbers(x, digits=10), **parts, **numeric}


def numbers(values: Any, digits: int = 6) -> list[float | None]:
    """As short in JSON as they can be."""
    rounded = (float(f"{x:.{digits}g}") for x in finite(values).tolist())
    return [
        None if math.isnan(x) else int(x) if x % 1 == 0 and abs(x) < 1e15 else x for x in rounded
    ]


def evenly(length: int, most: int) -> np.ndarray:
    """At most so many indices, from the first to the last."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(int)


def scale_axis(scale: Dimension) -> Data:
    """For a hyperparameter, which is drawn in its scale's unit interval."""
    places, texts = plotting.marks(scale)
    return {"range": [-0.05, 1.05], "ticks": numbers(places), "tickTexts": texts}


def comparison_charts(comparison: Comparison) -> dict[str, Chart]:
    """By the names of the figures whose places they take."""
    keys = [
        Key(arm, colour, _DASHES[index // len(plotting.PALETTE) % len(_DASHES)])
        for index, (arm, colour) in enumerate(arm_colours(comparison).items())
    ]
    charts = {
        name: _of_arms(keys, _schedules(contest, comparison.arms), "middle half of the seeds")
        for name, contest in schedule_names(comparison).items()
    }
    if started := [c for c in comparison.contests if any(run.curves for run in c.results)]:
        charts["curves"] = _curves(started, keys)
    if comparison.overall:
        charts["profiles"] = _of_arms(keys, [_profiles(comparison.overall, comparison.arms)])
    return charts


def _of_arms(
    keys: Sequence[Key], panels: Iterable[Data], bands: str = "95% confidence interval"
) -> Chart:
    """Its legend has only the arms that it draws."""
    panels = list(panels)
    used = sorted({drawn["key"] for each in panels for drawn in each["series"]})
    for drawn in (drawn for each in panels for drawn in each["series"]):
        drawn["key"] = used.index(drawn["key"])
    return Chart([keys[i] for i in used], panels, bands=bands, shaded=len(used) <= _MOST_BANDS)


def _curves(contests: Sequence[Contest], keys: Sequence[Key]) -> Chart:
    arms = [key.name for key in keys]
    stepped = [_curve_panel(contest, contest.clock, arms) for contest in contests]
    timed = [_curve_panel(contest, "seconds", arms) for contest in contests if contest.timed_curves]
    chart = _of_arms(keys, stepped + timed)
    if any(len(row.counted) < FEWEST_SEEDS for contest in contests for row in contest.ranking):
        chart = chart._replace(shaded=False)  # their bands would cover the whole panel
    if not timed:
        return chart
    clock = "steps" if any(contest.clock == "env_steps" for contest in contests) else "generations"
    indices = range(len(chart.panels))
    views = [(clock, indices[: len(stepped)]), ("seconds", indices[len(stepped) :])]
    return chart._replace(views=views, choice="Cost in")


def _curve_panel(contest: Contest, clock: str, arms: Sequence[str]) -> Data:
    drawn = [
        series(arms.index(arm), curve[clock], y=curve["mean"], low=curve["low"], high=curve["high"])
        for arm, curve in contest.curves_along(clock).items()
    ]
    for run in contest.unfinished:
        curve = run.curves[contest.measure]
        curve = curve.iloc[evenly(len(curve), _MOST_POINTS)]
        name = f"{run.name} ({run.status})"
        drawn.append(
            series(arms.index(run.arm), curve[clock], "dotted", y=curve["value"], name=name)
        )
    titles = contest.environment, CLOCKS[clock], measure_label(contest)
    return panel(*titles, drawn, continuous=True)


def _profiles(overall: Contest, arms: Sequence[str]) -> Data:
    drawn = (
        series(arms.index(arm), x["threshold"], "steps", y=x["share"], low=x["low"], high=x["high"])
        for arm, x in overall.profiles.items()
    )
    titles = f"Normalized {overall.unit}", "Share of runs that reach it"
    return panel("", *titles, drawn, range=[-0.03, 1.03])


def _schedules(contest: Contest, arms: Sequence[str]) -> Iterator[Data]:
    for name, (scale, by_arm) in schedules_of(contest).items():
        drawn = []
        for arm, quartiles in by_arm.items():
            low, median, high = quartiles.to_numpy().T
            values = (
                map(wording.value, scale.decode(row).tolist()) for row in quartiles.to_numpy()
            )
            text = [f"{middle} [{lower}, {upper}]" for lower, middle, upper in values]
            parts = {"y": median, "low": low, "high": high, "text": text}
            drawn.append(series(arms.index(arm), quartiles.index, "steps", **parts))
        yield panel(name, "Generation", "", drawn, **scale_axis(scale))
