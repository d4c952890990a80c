"""What a chart shows, as data.

`plotting.draw` makes a figure of it with Matplotlib, and `templates/charts.js` draws it in the
browser with Plotly. There it costs a few kilobytes and almost no time, so every run of a large
study can have its own.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from evosweep.analysis.history import finite
from evosweep.core.space import Dimension
from evosweep.record.scales import ticks_of

# Okabe and Ito's colours, which stay apart for colour-blind readers, without their pale yellow.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333")
BLUE, RED, GREEN, _, _, SKY, INK = PALETTE
GREY = "#B8BEC6"

Style = Literal["line", "steps", "dotted", "dots", "cloud", "crosses", "bars", "branches"]


class Key(NamedTuple):
    """An entry of the legend, which switches its series on and off.

    Attributes:
        dash: That of its lines, or `dots` or `crosses`.
        shade: The opacity of a key that stands for a band alone.
    """

    name: str
    colour: str
    dash: str = "solid"
    shade: float = 0


class Series(NamedTuple):
    """A line `y`, a band from `low` to `high`, or both.

    Pointing at it shows those numbers, or else its `text`, under its key's name or its own `name`.
    """

    key: int
    x: Any
    y: Any = None
    low: Any = None
    high: Any = None
    style: Style = "line"
    text: Sequence[str] | None = None
    name: str | None = None


class Panel(NamedTuple):
    """Axes and what they show.

    Attributes:
        range: Of the y axis. By default it fits the lines, and the values in `fit`.
        ticks: The places and the texts of the y axis, unless it has the usual ones.
        bounds: The heights of dotted lines across the panel.
        marks: The places of dashed lines from its top to its bottom.
        continuous: Whether lines can be read between their points.
        steps: For a figure's upper axis, the generations and their environment steps.
        labels: Texts at points of a figure, which has no pointer to show them.
    """

    title: str
    x_title: str
    y_title: str
    series: Sequence[Series]
    range: tuple[float, float] | None = None
    fit: Sequence[float] = ()
    ticks: tuple[Any, Sequence[str]] | None = None
    bounds: Sequence[float] = ()
    marks: Sequence[float] = ()
    continuous: bool = False
    steps: tuple[np.ndarray, np.ndarray] | None = None
    labels: Sequence[tuple[float, float, str]] = ()


class Chart(NamedTuple):
    """Panels that share a legend.

    Attributes:
        views: The reader chooses one of these, each a name and the indices of its panels.
        choice: What the views differ in.
        bands: What the bands around the lines mean, if they have a switch of their own.
        shaded: Whether that switch is on at first.
        thinned: Whether some generations are left out.
        columns: The most panels side by side in a figure.
    """

    keys: Sequence[Key]
    panels: Sequence[Panel]
    views: Sequence[tuple[str, Sequence[int]]] = ()
    choice: str = ""
    bands: str = ""
    shaded: bool = True
    thinned: bool = False
    columns: int = 2


def for_browser(chart: Chart) -> dict[str, Any]:
    """What `templates/charts.js` reads."""

    def of_series(series: Series) -> dict[str, Any]:
        parts = {name: x for name, x in series._asdict().items() if x is not None}
        heights = {name: _short(parts[name]) for name in ("y", "low", "high") if name in parts}
        return parts | heights | {"x": _short(series.x, digits=10)}

    def of_panel(panel: Panel) -> dict[str, Any]:
        return {
            "title": panel.title,
            "xTitle": panel.x_title,
            "yTitle": panel.y_title,
            "series": list(map(of_series, panel.series)),
            "range": panel.range,
            "fit": _short(panel.fit),
            "ticks": panel.ticks and (_short(panel.ticks[0]), panel.ticks[1]),
            "bounds": _short(panel.bounds),
            "marks": _short(panel.marks),
            "continuous": panel.continuous,
        }

    keys = [key._asdict() for key in chart.keys]
    return {"keys": keys, "panels": list(map(of_panel, chart.panels))}


def _short(values: Any, digits: int = 6) -> list[float | None]:
    """As short in JSON as they can be."""
    rounded = (float(f"{x:.{digits}g}") for x in finite(values).tolist())
    return [
        None if math.isnan(x) else int(x) if x % 1 == 0 and abs(x) < 1e15 else x for x in rounded
    ]


def evenly(length: int, most: int) -> np.ndarray:
    """At most so many indices, from the first to the last."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(int)


# Hyperparameters are drawn in the unit interval of a scale


def on_scale(name: str, scale: Dimension, series: Sequence[Series]) -> Panel:
    """A panel by generation, whose y axis names round values of the scale."""

    return Panel(name, "Generation", "", series, range=(-0.05, 1.05), ticks=ticks_of(scale))
