"""Histograms of one quantity, on bins that never move during a run."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from evosweep.core.space import Dimension, Interval
from evosweep.trackers.tracker import Histogram

BINS = 20

_MOST_BINS = 512  # that W&B takes


def histograms(
    values: pd.Series, dimension: Dimension | None = None, after: int = 0
) -> Iterator[tuple[int, Histogram]]:
    """Bins values that are indexed by generation, for each beyond `after` that has any but NaN."""
    values = values.dropna()
    if values.empty:
        return
    edges = _open_edges(values) if dimension is None else _edges_of(dimension)
    values = values[values.index > after]
    generations, starts = np.unique(values.index, return_index=True)
    pieces = np.split(values.to_numpy(), starts)[1:]
    for generation, piece in zip(generations.tolist(), pieces, strict=True):
        counts = np.bincount(_bins(piece, edges), minlength=len(edges) - 1)
        yield generation, Histogram(counts, edges)


def _edges_of(dimension: Dimension) -> np.ndarray:
    """Even on the dimension's own scale."""
    grid = np.linspace(0, 1, BINS + 1)
    if isinstance(dimension, Interval):
        return dimension.decode(grid)
    low, high = dimension.extremes
    margin = (abs(low) / 10 or 0.5) if low == high else 0
    return (low - margin) * (1 - grid) + (high + margin) * grid


def _open_edges(values: pd.Series) -> np.ndarray:
    """For a quantity without bounds, such as fitness, whose early rows cannot be sent again.

    The first generation alone fixes the bins: about `BINS` across its own values, and further out
    each 1/`BINS` wider than the last. Those beyond all values so far are left out, since they would
    stretch a chart's axis.
    """
    first = values[values.index == values.index[0]]
    centre = first.median()
    unit = max(first.max() - first.min(), abs(centre) / 10) or 1.0
    steps = np.arange(_MOST_BINS + 1) - _MOST_BINS // 2
    edges = centre + unit * np.sinh(steps / BINS)
    edges[0], edges[-1] = min(edges[0], values.min()), max(edges[-1], values.max())
    lowest, highest = _bins(np.array([values.min(), values.max()]), edges)
    return edges[lowest : highest + 2]


def _bins(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return edges[1:-1].searchsorted(values, side="right")
