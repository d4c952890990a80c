"""What all figures share: their style, their axes, and how they become files."""

import contextlib
import io
import logging
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator
from PIL import Image

from evosweep.core.errors import count
from evosweep.core.space import Choices, Dimension, Interval, Labels, is_label

logger = logging.getLogger(__name__)

WIDTH = 6.75  # inches: the text of a two-column paper
# Okabe and Ito's colours, which stay apart for colour-blind readers, without their pale yellow.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333")
BLUE, RED, GREEN, _, _, SKY, INK = PALETTE
GREY = "#B8BEC6"

_STYLE = {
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


def panels(number: int, height: float, columns: int = 2) -> tuple[Figure, list[Axes]]:
    """A grid of axes, each `height` inches high, with room for a legend."""
    columns = min(columns, number)
    rows = math.ceil(number / columns)
    figure = canvas(rows * height + 0.5)
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[index]) for index in range(number)]


def legend(figure: Figure, entries: Sequence[tuple[Any, str]]) -> None:
    """Above the axes, in as many columns as fit."""
    handles, labels = [handle for handle, _ in entries], [wrap(text, 48) for _, text in entries]
    widths = [max(map(len, label.split("\n"))) + 8 for label in labels]
    columns = len(labels) if sum(widths) <= 112 else max(1, 112 // max(widths))
    figure.legend(handles, labels, loc="outside upper center", ncols=columns, columnspacing=1.4)


def key(figure: Figure, entries: Sequence[tuple[Any, str]]) -> None:
    """Below the axes: what the marks mean that belong to no one arm."""
    handles, labels = zip(*entries, strict=True)
    figure.legend(handles, labels, loc="outside lower center", fontsize=7)


def wrap(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=3, placeholder="…")


def generation_axis(axes: Axes, label: str = "Generation") -> None:
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.set_xlabel(label)


def hyperparameter_axis(axes: Axes, scale: Dimension) -> None:
    """Makes the scale's unit interval the y axis."""
    axes.set_yticks(*marks(scale))
    axes.set_ylim(-0.05, 1.05)


def marks(scale: Dimension) -> tuple[np.ndarray, list[str]]:
    """Where some round values lie in the scale's unit interval, and their text."""
    ticks = np.array(scale.choices) if isinstance(scale, Choices) else _ticks(scale)
    return scale.encode(ticks), [str(tick) if is_label(tick) else f"{tick:z.6g}" for tick in ticks]


def covering(dimension: Dimension | None, values: np.ndarray) -> Dimension:
    """A scale like that of the search, which holds all the values."""
    if isinstance(dimension, Labels) or any(map(is_label, values)):
        listed = dimension.choices if isinstance(dimension, Labels) else ()
        return Labels(choices=tuple(dict.fromkeys([*listed, *values.tolist()])))
    if isinstance(dimension, Choices) and np.isin(values, dimension.choices).all():
        return dimension
    extremes = [values.min(), values.max(), *(dimension.extremes if dimension else ())]
    low, high = float(min(extremes)), float(max(extremes))
    if low == high:
        return Choices(choices=(low,))
    scale = dimension.scale if isinstance(dimension, Interval) else None
    if scale == "one_minus_log" and high < 1:
        return Interval(low=low, high=high, scale="one_minus_log")
    if (low * high > 0 and scale == "log") or (low > 0 and scale is None and high > 10 * low):
        return Interval(low=low, high=high, scale="log")
    return Interval(low=low, high=high)


def _ticks(interval: Interval) -> np.ndarray:
    """Round values within the bounds."""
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
