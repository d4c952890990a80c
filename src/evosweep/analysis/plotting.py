"""Figures with Matplotlib: their style, drawing a chart as one, and how they become files."""

import contextlib
import io
import logging
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib.figure
import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from PIL import Image

from evosweep.analysis.charts import INK, RED, Chart, Key, Panel, Series
from evosweep.analysis.history import finite
from evosweep.analysis.wording import compact
from evosweep.core.errors import count

logger = logging.getLogger(__name__)

WIDTH = 6.75  # inches: the text of a two-column paper

_HEIGHTS = {1: 2.8, 2: 2.0, 3: 1.55}  # of a panel, by how many stand side by side
_DASHES: dict[str, Any] = {"solid": "-", "dash": "--", "dashdot": "-.", "longdash": ":"}
_MARKERS = {"dots": "o", "crosses": "x"}
_STYLE = {
    "agg.path.chunksize": 20_000,  # or the branches of a long run may be too many for Agg
    "axes.edgecolor": "#6B7280",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.linewidth": 0.6,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.xmargin": 0.015,
    "figure.constrained_layout.w_pad": 0.08,  # or the last tick's label can be cut off
    "figure.labelsize": 8,
    "font.size": 8,
    "grid.color": "#ECEEF1",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "savefig.dpi": 220,
    "text.parse_math": False,  # a $ in a name is a $
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
}


class Figure(matplotlib.figure.Figure):
    """A notebook draws a plain figure only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        with house_style():
            self.savefig(png, format="png", dpi=110)
        return png.getvalue()


class Picture(NamedTuple):
    png: bytes
    pdf: bytes
    preview: bytes  # the PNG in 256 colours and a third of the bytes, to lie in a page


@contextlib.contextmanager
def house_style() -> Iterator[None]:
    """Figures are made and rendered inside this, whatever the user's own matplotlibrc says."""
    with (
        matplotlib.style.context(["default", _STYLE]),
        warnings.catch_warnings(record=True) as seen,
    ):
        warnings.filterwarnings("always", "Glyph .* missing from font")
        yield
    glyphs = {str(warning.message) for warning in seen if "Glyph" in str(warning.message)}
    if glyphs:
        logger.warning("The figures' font lacks %s, drawn as boxes.", count(len(glyphs), "letter"))
    for warning in seen:
        if str(warning.message) not in glyphs:
            warnings.warn(warning.message, stacklevel=1)


def render(figure: Figure) -> Picture:
    """The same figure gives the same bytes: there is no date in them."""
    png, pdf, preview = io.BytesIO(), io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png")
    figure.set_layout_engine("none")  # laying out takes longer than drawing
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    Image.open(png).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(preview, "png")
    return Picture(png.getvalue(), pdf.getvalue(), preview.getvalue())


def canvas(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height), layout="constrained")


def wrap(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=3, placeholder="…")


def draw(chart: Chart) -> Figure:
    """All its panels and bands, since a figure has no switches."""
    columns = min(chart.columns, len(chart.panels))
    rows = math.ceil(len(chart.panels) / columns)
    legends = 0.4 + 0.05 * len(chart.keys) + (0.4 if chart.bands else 0)
    figure = canvas(rows * _HEIGHTS[columns] + legends)
    grid = figure.add_gridspec(rows, columns)
    for index, panel in enumerate(chart.panels):
        axes = figure.add_subplot(grid[index])
        _draw_panel(axes, panel, chart.keys)
        _name_axes(axes, panel, letters=72 // columns)
    _legends(figure, chart)
    return figure


def _draw_panel(axes: Axes, panel: Panel, keys: Sequence[Key]) -> None:
    for series in panel.series:
        if series.y is not None:
            _draw_line(axes, series, keys[series.key], panel)
    for mark in panel.marks:
        axes.axvline(mark, color=INK, linewidth=0.6, linestyle="--")
    for bound in panel.bounds:
        axes.axhline(bound, color=INK, linewidth=0.6, linestyle=":")
    box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": RED, "linewidth": 0.7}
    for x, y, text in panel.labels:
        axes.text(x, y, text, size=6, ha="center", va="center", bbox=box)

    # The lines decide the y axis: the bands of a few seeds would flatten them.
    axes.update_datalim([(0, y) for y in panel.fit], updatex=False)
    axes.margins(y=0.08)
    axes.set_ylim(panel.range or axes.get_ylim())
    for series in panel.series:
        if series.low is not None and series.style != "dots":
            _draw_band(axes, series, keys[series.key])


def _draw_line(axes: Axes, series: Series, key: Key, panel: Panel) -> None:
    x, y, colour = finite(series.x), finite(series.y), key.colour
    crowd = max(len(x) / 600, 1)
    match series.style:
        case "bars":
            below = sum(finite(other.y) for other in panel.series if other.key < series.key)
            width = 0.85 * (x[1] - x[0] if len(x) > 1 else 1)
            axes.bar(x, y, width, below, color=colour, linewidth=0)
            axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        case "dots":
            errors = None if series.high is None else finite(series.high) - y
            size = 3 if len(x) <= 40 else 1.5
            axes.errorbar(x, y, errors, fmt="o", color=colour, ms=size, elinewidth=0.7, zorder=4)
        case "cloud":
            size, alpha = max(3 / crowd**0.25, 1), max(0.35 / crowd**0.3, 0.1)
            axes.plot(x, y, "o", color=colour, mew=0, ms=size, alpha=alpha, rasterized=crowd > 5)
        case "crosses":
            axes.plot(x, y, "x", color=colour, markersize=max(4 / crowd, 2))
        case "branches":
            width = max(1.1 / crowd**0.3, 0.3)
            axes.plot(x, y, color=colour, linewidth=width, rasterized=crowd > 20)
        case "dotted":
            axes.plot(x, y, "x:", color=colour, linewidth=0.9, markevery=[-1])
        case "line" | "steps":
            known = np.pad(np.isfinite(y), 1)
            lonely = known[1:-1] & ~known[:-2] & ~known[2:]  # no neighbour to be joined to
            [line] = axes.plot(x, y, f"o{_DASHES[key.dash]}", color=colour, markevery=list(lonely))
            line.set_linewidth(1.4 if len(x) <= 100 else 1)
            line.set_drawstyle("steps-mid" if series.style == "steps" else "default")


def _draw_band(axes: Axes, series: Series, key: Key) -> None:
    x = finite(series.x)
    x = x if len(x) > 1 else x + np.array([-0.25, 0.25])  # a width
    bottom, top = axes.get_ylim()
    reach = 100 * (top - bottom)  # a PDF cannot hold a runaway's coordinates
    low, high = (finite(y).clip(bottom - reach, top + reach) for y in (series.low, series.high))
    axes.fill_between(x, low, high, step="mid" if series.style == "steps" else None, **_shade(key))


def _shade(key: Key) -> dict[str, Any]:
    if key.shade:
        return {"facecolor": (key.colour, key.shade), "linewidth": 0}
    # Edges of its own colour tell whose a band is, where several overlap.
    return {"facecolor": (key.colour, 0.07), "edgecolor": (key.colour, 0.45), "linewidth": 0.4}


def _name_axes(axes: Axes, panel: Panel, letters: int) -> None:
    axes.set_title(wrap(panel.title, letters))
    axes.set_xlabel(panel.x_title)
    axes.set_ylabel(wrap(panel.y_title, 32))
    is_counted = panel.x_title == "Generation"
    locator = MaxNLocator("auto", integer=is_counted, min_n_ticks=1, steps=[1, 2, 5, 10])
    axes.xaxis.set_major_locator(locator)
    if not is_counted:
        axes.xaxis.set_major_formatter(lambda value, _: compact(value))
    if panel.ticks:
        axes.set_yticks(*panel.ticks)
    if panel.steps:
        generations, steps = panel.steps
        ticks = np.asarray(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(0, steps[-1]))
        ticks = ticks[(steps[0] <= ticks) & (ticks <= steps[-1])] if len(steps) > 1 else steps
        top = axes.secondary_xaxis("top")
        top.set_ticks(np.interp(ticks, steps, generations), [compact(tick) for tick in ticks])
        top.set_xlabel("Environment steps of the whole run")


def _legends(figure: Figure, chart: Chart) -> None:
    """The keys above the axes, in as many columns as fit. Below, what belongs to no one arm."""
    names = [wrap(key.name, 48) for key in chart.keys]
    widths = [max(map(len, name.split("\n"))) + 8 for name in names]
    columns = len(names) if sum(widths) <= 112 else max(1, 112 // max(widths))
    samples = [_sample(key) for key in chart.keys]
    figure.legend(samples, names, loc="outside upper center", ncols=columns, columnspacing=1.4)
    if chart.bands:
        meaning = f"Each arm's band: the {chart.bands}. Grey where bands overlap"
        marks: list[Artist] = [Patch(**_shade(Key("", INK)), label=meaning)]
        if any(series.style == "dotted" for panel in chart.panels for series in panel.series):
            marks.append(Line2D([], [], color=INK, ls=":", marker="x", label="An unfinished run"))
        figure.legend(handles=marks, loc="outside lower center", fontsize=7)


def _sample(key: Key) -> Artist:
    if key.shade:
        return Patch(**_shade(key))
    dashes = _DASHES.get(key.dash, "none")
    return Line2D([], [], color=key.colour, linestyle=dashes, marker=_MARKERS.get(key.dash, ""))
