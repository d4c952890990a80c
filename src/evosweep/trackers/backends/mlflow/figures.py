"""A distribution over all generations as one picture, since MLflow has no histograms."""

import math
from collections.abc import Mapping
from pathlib import Path

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from evosweep.core.space import Choices
from evosweep.record.scales import covering, ticks_of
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
    scale = covering(distribution.dimension, values.to_numpy())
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

    places, labels = ticks_of(scale)
    stride = math.ceil(len(labels) / most_ticks)
    axes.set_yticks(places[::stride], labels[::stride])
    axes.set_ylim(-0.04, 1.04)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5]))
    return mesh
