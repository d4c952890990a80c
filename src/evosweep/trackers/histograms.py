"""Histograms of one quantity, for many generations at once."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from evosweep.core.space import Dimension, Interval
from evosweep.trackers.tracker import Histogram

BINS = 20

_GRID = np.linspace(0, 1, BINS + 1)


def histograms(
    values: pd.Series, dimension: Dimension | None = None
) -> Iterator[tuple[int, Histogram]]:
    """Bins values that are indexed by generation, for each generation with any but NaN.

    The bins divide the dimension evenly on its scale, or else span the generation's values.
    """
    values = values.dropna()
    generations, starts = np.unique(values.index, return_index=True)
    fixed = None if dimension is None else _edges_of(dimension)
    pieces = np.split(values.to_numpy(), starts)[1:]
    for generation, piece in zip(generations.tolist(), pieces, strict=True):
        edges = _edges_between(piece.min(), piece.max()) if fixed is None else fixed
        bins = edges[1:-1].searchsorted(piece, side="right")
        yield generation, Histogram(np.bincount(bins, minlength=BINS), edges)


def _edges_of(dimension: Dimension) -> np.ndarray:
    if isinstance(dimension, Interval):
        return dimension.decode(_GRID)
    return _edges_between(*dimension.extremes)


def _edges_between(low: float, high: float) -> np.ndarray:
    if np.isclose(low, high, rtol=1e-12, atol=1e-300):
        margin = abs(low) / 10 if abs(low) > 1e-200 else 0.5
        low, high = low - margin, high + margin
    return low * (1 - _GRID) + high * _GRID
