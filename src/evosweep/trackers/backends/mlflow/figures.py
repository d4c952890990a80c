"""A distribution over all generations as one picture, since MLflow has no histograms."""

import math
from collections.abc import Mapping
from pathlib import Path

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from evosweep.core.space import Choices, Dimension, Interval, Labels, is_label
from evosweep.trackers.tracker import Distribution, key

_ROWS = 24
# MLflow shows a picture unscaled, and only 100 pixels of a description until it is unfolded.
_FULL_INCHES, _STRIP_INCHES = (3.5, 2.3), (2.3, 0.92)
_STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 8,
    "axes.titleweight": "bold",
    "figure.constrained_layout.use": True,
    "font.size": 7,
    "legend.frameon": False,
    "text.parse_math": False,  # a $ in a name is a $
}
# Only empty cells are white, so that a single member shows.
_SHADES = LinearSegmentedColormap.from_list("members", ["#C6DBEF", "#08519C"])


def save_figures(distributions: Mapping[str, Distribution], folder: Path) -> dict[str, Path]:
    """Returns the files by their names: a strip of the first three, and then each by itself."""
    names = [name for name, (values, *_) in distributions.items() if values.notna().any()]
    names.sort(key=lambda name: (not name.endswith("lr"), name != "fitness"))
    files = {}
    with matplotlib.style.context(["default", _STYLE]):
        figures = {name: draw(name, distributions[name]) for name in names}
        strip = (
            {"overview": _strip({name: distributions[name] for name in names[:3]})} if names else {}
        )
        for name, figure in (strip | figures).items():
            file = folder / f"{key(name, ascii_only=True).replace('/', '.')}.png"
            figure.savefig(file)
            files[file.name] = file
    return files


def draw(name: str, distribution: Distribution) -> Figure:
    figure = Figure(_FULL_INCHES)
    axes = figure.add_subplot(title=name, xlabel="Generation")
    mesh = _plot(axes, distribution, most_ticks=12)
    counted = "Candidates" if name.startswith("candidates/") else "Members"
    figure.colorbar(
        mesh, label=counted, ticks=MaxNLocator(4, integer=True, min_n_ticks=1), pad=0.02
    )
    if axes.lines:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, borderpad=0.2)
    return figure


def _strip(distributions: Mapping[str, Distribution]) -> Figure:
    width, height = _STRIP_INCHES
    figure = Figure((width * len(distributions), height))
    for number, (name, distribution) in enumerate(distributions.items(), start=1):
        axes = figure.add_subplot(1, len(distributions), number)
        axes.set_title(name, pad=2)
        axes.tick_params(length=2, pad=1)
        _plot(axes, distribution, most_ticks=4)
    return figure


def _plot(axes: Axes, distribution: Distribution, most_ticks: int) -> QuadMesh:
    """A column of shaded cells for each generation. The y axis is the scale's unit interval."""
    values, line = distribution.values.dropna(), distribution.line
    scale = _scale(values, distribution.dimension)
    rows = np.linspace(0, 1, (len(scale.choices) if isinstance(scale, Choices) else _ROWS) + 1)
    columns = np.arange(distribution.values.index.max() + 1) + 0.5
    heights = scale.encode(values.to_numpy()).clip(0, 1)
    counts, *_ = np.histogram2d(heights, values.index, [rows, columns])
    cells = np.ma.masked_equal(counts, 0)
    mesh = axes.pcolormesh(columns, rows, cells, cmap=_SHADES, vmin=0.5, vmax=counts.max() + 0.5)
    if line is not None and line.notna().any():
        line = line.dropna()
        style = "o-" if len(line) <= 40 else "-"
        heights = scale.encode(line.to_numpy())
        axes.plot(line.index, heights, style, color="#E8590C", markersize=3, label=line.name)

    ticks = _ticks(scale)
    ticks = ticks[:: math.ceil(len(ticks) / most_ticks)]
    axes.set_yticks(scale.encode(ticks), [str(x) if is_label(x) else f"{x:z.6g}" for x in ticks])
    axes.set_ylim(-0.04, 1.04)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5]))
    return mesh


def _scale(values: pd.Series, searched: Dimension | None) -> Dimension:
    """That of the search, widened where annealing has left it. Otherwise a linear one."""
    if isinstance(searched, Choices) and values.isin(searched.choices).all():
        return searched
    if is_label(values.iloc[0]):
        return Labels(choices=tuple(values.unique().tolist()))
    extremes = [values.min(), values.max(), *(searched.extremes if searched else ())]
    low, high = float(min(extremes)), float(max(extremes))
    if math.isclose(low, high, abs_tol=1e-200):
        return Choices(choices=(low,))
    fits = {"log": low > 0 or high < 0, "one_minus_log": high < 1}
    if isinstance(searched, Interval) and fits.get(searched.scale):
        return Interval(low=low, high=high, scale=searched.scale)
    return Interval(low=low, high=high)


def _ticks(scale: Dimension) -> np.ndarray:
    """Round values: on a logarithmic scale powers of ten, if it holds enough of them."""
    if isinstance(scale, Choices):
        return np.array(scale.choices, dtype=object)
    options = [MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(*scale.extremes)]
    if scale.scale != "linear":
        origin = int(scale.scale == "one_minus_log")
        distances = np.array(scale.extremes) - origin
        for multiples in ((1, 2, 5), (1,)):
            ticks = LogLocator(subs=multiples, numticks=8).tick_values(*np.sort(abs(distances)))
            options.insert(0, origin + np.sign(distances[0]) * np.asarray(ticks))
    inside = [np.extract(np.isclose(x, np.clip(x, *scale.extremes), 1e-9, 0), x) for x in options]
    return next((ticks for ticks in inside if len(ticks) >= 3), inside[-1])
