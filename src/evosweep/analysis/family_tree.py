"""Who took whose weights, drawn so that no two branches cross."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from evosweep.analysis import plotting
from evosweep.analysis.history import finite, grid
from evosweep.analysis.plotting import BLUE, GREY, INK, RED

_CLOSE_UP = 40  # generations
_MOST_LABELS = 12


def untangle(parents: np.ndarray) -> np.ndarray:
    """Each member's height in each generation: siblings together, in the order of their parents."""
    heights = np.empty_like(parents)
    heights[0] = np.arange(parents.shape[1])
    for generation in range(1, len(parents)):
        order = np.argsort(heights[generation - 1, parents[generation]], kind="stable")
        heights[generation, order] = heights[0]
    return heights


def has_living_descendants(parents: np.ndarray) -> np.ndarray:
    """Whether each member of each generation is an ancestor of one in the last, or in the last."""
    living = np.zeros(parents.shape, dtype=bool)
    living[-1] = True
    for generation in range(len(parents) - 1, 0, -1):
        living[generation - 1, parents[generation, living[generation]]] = True
    return living


def family_tree(members: pd.DataFrame, line: np.ndarray, label: str) -> Figure:
    """The whole run and, if it is long, its end in close-up. `line` has a member per generation,
    up to the champion's.
    """
    parents, diverged = grid(members, "parent"), np.isnan(finite(grid(members, "fitness")))
    generations, size = parents.shape
    starts = [0, generations - _CLOSE_UP] if generations > 2 * _CLOSE_UP else [0]
    figure, all_axes = plotting.panels(len(starts), np.clip(size * 0.11, 1.7, 2.8), columns=1)
    for axes, start in zip(all_axes, starts, strict=True):
        _draw(axes, parents, diverged, line, start)
        if len(starts) > 1:
            axes.set_title(f"The last {_CLOSE_UP} generations" if start else "The whole run")
    entries = [
        (Line2D([], [], color=RED, linewidth=2), label),
        (Line2D([], [], color=BLUE), "Has descendants at the end"),
        (Line2D([], [], color=GREY), "Died out"),
    ]
    if diverged.any():
        entries.append((Line2D([], [], color=INK, marker="x", linestyle="none"), "Diverged"))
    plotting.legend(figure, entries)
    return figure


def _draw(
    axes: Axes, parents: np.ndarray, diverged: np.ndarray, line: np.ndarray, start: int
) -> None:
    heights, living = untangle(parents), has_living_descendants(parents)
    generations = np.indices(parents.shape)[0] + 1
    points = np.stack([generations, heights], axis=-1)[start:]
    origins = np.take_along_axis(points[:-1], parents[start + 1 :, :, None], axis=1)
    branches = np.stack([origins, points[1:]], axis=2)
    dense = parents[start:].size > 4000
    width = np.clip(25 / parents.shape[1], 0.5, 1.1)
    for chosen, colour in ((~living[start + 1 :], GREY), (living[start + 1 :], BLUE)):
        thin = dense and colour == GREY
        axes.add_collection(
            LineCollection(
                list(branches[chosen]),
                colors=colour,
                linewidths=0.2 if thin else width,
                capstyle="round",
                rasterized=thin,
            )
        )
    axes.plot(*points[diverged[start:]].T, "x", color=INK, markersize=2 if dense else 4)

    path = points[np.arange(len(line[start:])), line[start:]]
    axes.plot(*path.T, color=RED, linewidth=1.4 if dense else 2.2, solid_capstyle="round")
    moves = np.flatnonzero(np.diff(line[start:], prepend=-1))
    for index in moves if len(moves) <= _MOST_LABELS and not dense else ():
        box = {
            "boxstyle": "round,pad=0.2",
            "facecolor": "white",
            "edgecolor": RED,
            "linewidth": 0.7,
        }
        x, y = path[index]
        axes.text(x, y, str(line[start + index]), size=6, ha="center", va="center", bbox=box)

    axes.set_yticks([])
    axes.set_ylabel("Members, by descent")
    axes.grid(visible=False)
    axes.spines["left"].set_visible(False)
    plotting.generation_axis(axes)
