"""The figures of one run: its fitness, hyperparameters and metrics, and its family tree."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from evosweep.analysis import plotting
from evosweep.analysis.history import (
    METRIC,
    RETURN,
    anyone_inherits,
    champion_line,
    finite,
    goal_of,
    grid,
    quartiles,
    scored_champion,
    search_space,
    spoken,
    varying_hyperparameters,
    within_reach,
)
from evosweep.analysis.plotting import BLUE, GREEN, GREY, INK, RED, SKY
from evosweep.analysis.wording import compact, sentence_case
from evosweep.record import layout
from evosweep.record.reader import Run

OUTCOMES = {"elite": GREEN, "selected": SKY, "discarded": GREY}
INJECTIONS = f"{layout.TRAIN}injections_"
MOST_METRICS = 12  # that a report shows at once

_AGENT_RETURN = f"{layout.TRAIN}agent_return"
_COUNTERS = ("env_steps", ".episodes", ".updates")
_MOST_BARS = 50

Entries = list[tuple[Any, str]]

_CLOSE_UP = 40  # generations
_MOST_LABELS = 12


def run_figures(run: Run, most_metrics: int | None = None) -> Iterator[tuple[str, Figure]]:
    """The figures that apply, by name."""
    members = run.members
    if members.empty:
        return
    line, whose = champion_line(run), whose_line(run)
    yield "fitness", _fitness(run, line, whose)
    if scored := task_metrics(run):
        yield "metrics", _metrics(members, line, scored[:most_metrics], whose)
    if anyone_inherits(members):
        yield "lineage", family_tree(members, line["member"].to_numpy(), f"{whose} line")
    if varying_hyperparameters(members):
        yield "hyperparameters", _hyperparameters(run, line, whose)
    if not run.candidates.empty:
        own = run.candidates.merge(line[["generation", "member"]])
        yield "candidates", _candidates(own, line, goal_of(run.config))
    if f"{INJECTIONS}elite" in members:
        yield "injections", _injections(line)
    if trained := learner_metrics(members):
        yield "training", _metrics(members, line, trained[:most_metrics], whose)


def whose_line(run: Run) -> str:
    return "Champion's" if scored_champion(run) else "Leader's"


def fitness_label(run: Run) -> str:
    goal = goal_of(run.config)
    return "Fitness" if goal == RETURN else f"Fitness: {spoken(goal)}"


def task_metrics(run: Run) -> list[str]:
    """Their columns, led by the return's where that is not the fitness."""
    columns = [column for column in run.members.columns if column.startswith(METRIC)]
    if goal_of(run.config) != RETURN:
        columns.insert(0, RETURN)
    return _measured(run.members, columns)


def learner_metrics(members: pd.DataFrame) -> list[str]:
    columns = [column for column in members.columns if column.startswith(layout.TRAIN)]
    shown = [x for x in columns if not x.startswith(INJECTIONS) and not x.endswith(_COUNTERS)]
    return _measured(members, shown)


def metric_name(column: str) -> str:
    return column.removeprefix(layout.TRAIN).removeprefix(METRIC)


def evolved(candidates: pd.DataFrame) -> pd.DataFrame:
    return candidates[candidates["origin"].isin(["sampled", "elite"])]


def candidate_lines(
    candidates: pd.DataFrame, line: pd.DataFrame, on_return: bool
) -> Iterator[tuple[str, str, bool, pd.Series]]:
    """What gradient steps made: its name, its colour, whether it is dots, and its fitness."""
    # CEM-RL has no standing agent: its column is the mean of the updated candidates.
    if on_return and _AGENT_RETURN in line and not (candidates["origin"] == "updated").any():
        yield "Agent", RED, False, pd.Series(finite(line[_AGENT_RETURN]), line["generation"])
    for origin, colour in (("updated", RED), ("injected", GREEN)):
        chosen = candidates[candidates["origin"] == origin]
        if len(chosen):
            fitness = pd.Series(finite(chosen["fitness"]), chosen["generation"])
            name = f"{origin.capitalize()} candidates, median"
            yield name, colour, origin == "injected", fitness.groupby(level=0).median()


def injection_counts(line: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Of each outcome by the middle of a stretch of generations, and the length of those."""
    width = math.ceil(len(line) / _MOST_BARS)
    middles = line.index // width * width + (width + 1) / 2
    counts = line[[INJECTIONS + outcome for outcome in OUTCOMES]].groupby(middles).sum()
    return counts.set_axis(list(OUTCOMES), axis="columns"), width


def _measured(members: pd.DataFrame, columns: list[str]) -> list[str]:
    return [column for column in columns if np.isfinite(finite(members[column])).any()]


def _fitness(run: Run, line: pd.DataFrame, whose: str) -> Figure:
    figure, (axes,) = plotting.panels(1, 2.8)
    entries = _population(axes, run.members, line, "fitness", whose)
    if not run.evaluations.empty:
        scores = run.evaluations
        marks = axes.errorbar(
            scores["generation"],
            finite(scores["fitness_mean"]),
            finite(scores["fitness_stderr"]),
            fmt="o",
            color=INK,
            markersize=3 if len(scores) <= 40 else 1.5,
            elinewidth=0.7,
            zorder=4,
        )
        entries.append((marks, "Unseen episodes"))
    axes.set_ylabel(plotting.wrap(fitness_label(run), 40))
    plotting.generation_axis(axes)
    if line["env_steps"].any():
        _steps_on_top(axes, run.members.drop_duplicates("generation"))
    plotting.legend(figure, entries)
    return figure


def _steps_on_top(axes: Axes, line: pd.DataFrame) -> None:
    steps = line["env_steps"].to_numpy()
    ticks = np.asarray(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(0, steps[-1]))
    ticks = ticks[(steps[0] <= ticks) & (ticks <= steps[-1])] if len(steps) > 1 else steps
    top = axes.secondary_xaxis("top")
    top.set_ticks(np.interp(ticks, steps, line["generation"]), [compact(tick) for tick in ticks])
    top.set_xlabel("Environment steps of the whole run")


def _hyperparameters(run: Run, line: pd.DataFrame, whose: str) -> Figure:
    members, space = run.members, search_space(run.config)
    names = varying_hyperparameters(members)
    figure, all_axes = plotting.panels(len(names), 1.75 if len(names) > 1 else 2.3)
    crowd = len(members) / 600
    for axes, name in zip(all_axes, names, strict=True):
        values = members[layout.HP + name].to_numpy()
        scale = plotting.covering(space.get(name), values)
        plotting.hyperparameter_axis(axes, scale)
        unit = scale.encode
        axes.plot(
            members["generation"],
            unit(values),
            "o",
            color=BLUE,
            markeredgewidth=0,
            markersize=np.clip(3 / crowd**0.25, 1, 3),
            alpha=np.clip(0.35 / crowd**0.3, 0.1, 0.35),
            rasterized=crowd > 5,
        )
        for bound in space[name].extremes if name in space else ():
            axes.axhline(float(unit(bound)), color=INK, linewidth=0.6, linestyle=":")
        schedule = unit(line[layout.HP + name].to_numpy())
        (champion,) = _line(axes, line["generation"], schedule, RED, drawstyle="steps-mid")
        axes.set_title(plotting.wrap(name, 36))
        plotting.generation_axis(axes, "")
    figure.supxlabel("Generation")
    (dot,) = axes.plot([], [], "o", color=BLUE, alpha=0.5, markeredgewidth=0)
    plotting.legend(figure, [(dot, "Members"), (champion, f"{whose} schedule")])
    return figure


def _candidates(candidates: pd.DataFrame, line: pd.DataFrame, goal: str) -> Figure:
    figure, (axes,) = plotting.panels(1, 2.6)
    rows = evolved(candidates)
    entries = _bands(axes, rows, "fitness", "Evolved candidates") if len(rows) else []
    for name, colour, is_dots, values in candidate_lines(candidates, line, goal == RETURN):
        style = {"linestyle": "none", "marker": "o"} if is_dots else {}
        (marks,) = _line(axes, values.index, values, colour, **style)
        entries.append((marks, name))
    axes.set_ylabel(plotting.wrap(sentence_case(spoken(goal)), 40))
    plotting.generation_axis(axes)
    plotting.legend(figure, entries)
    return figure


def _injections(line: pd.DataFrame) -> Figure:
    figure, (axes,) = plotting.panels(1, 1.6)
    counts, width = injection_counts(line)
    entries, bottom = [], np.zeros(len(counts))
    for outcome, colour in OUTCOMES.items():
        heights = counts[outcome].to_numpy()
        bars = axes.bar(counts.index, heights, 0.85 * width, bottom, color=colour, linewidth=0)
        entries.append((bars, f"{outcome.capitalize()} ({heights.sum():,.0f})"))
        bottom = bottom + heights
    axes.set_ylim(0, max(bottom.max(), 1) * 1.05)
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.set_ylabel("Injections" if width == 1 else f"Injections per\n{width} generations")
    plotting.generation_axis(axes)
    plotting.legend(figure, entries)
    return figure


def _metrics(members: pd.DataFrame, line: pd.DataFrame, metrics: list[str], whose: str) -> Figure:
    figure, all_axes = plotting.panels(len(metrics), 1.45, columns=2 if len(metrics) == 4 else 3)
    for axes, column in zip(all_axes, metrics, strict=True):
        entries = _population(axes, members, line, column, whose)
        axes.set_title(plotting.wrap(metric_name(column), 24))
        axes.yaxis.set_major_formatter(lambda value, _: compact(value))
        axes.sharex(all_axes[0])
        plotting.generation_axis(axes, "")
    for axes in all_axes:
        for drawn in axes.lines:
            drawn.set_linewidth(0.9)
    figure.supxlabel("Generation")
    if len(entries) > 1:
        plotting.legend(figure, entries)
    return figure


def _population(
    axes: Axes, members: pd.DataFrame, line: pd.DataFrame, column: str, whose: str
) -> Entries:
    alone = grid(members, "member").shape[1] == 1
    entries = [] if alone else _bands(axes, members, column, "All members")
    (drawn,) = _line(axes, line["generation"], finite(line[column]), BLUE if alone else RED)
    return [*entries, (drawn, "Fitness" if alone else f"{whose} line")]


def _bands(axes: Axes, rows: pd.DataFrame, column: str, label: str) -> Entries:
    """The range, the middle half and the median of each generation."""
    [spread] = quartiles(rows, [column])
    (least, most), (lower, median, upper) = within_reach(spread), spread[1:-1]
    generations = np.unique(rows["generation"])
    x = generations if len(generations) > 1 else generations + np.array([-0.25, 0.25])  # a width
    outer = axes.fill_between(x, least, most, color=BLUE, alpha=0.13, linewidth=0)
    inner = axes.fill_between(x, lower, upper, color=BLUE, alpha=0.28, linewidth=0)
    (middle,) = _line(axes, generations, median, BLUE)
    return [(outer, label), (inner, "Middle half"), (middle, "Median")]


def _line(axes: Axes, x: Any, y: Any, colour: str, **style: Any) -> list[Any]:
    """A line, with dots on the points that have no neighbour to be joined to."""
    known = np.pad(np.isfinite(y), 1)
    lonely = known[1:-1] & ~known[:-2] & ~known[2:]
    dots: dict[str, Any] = {"marker": "o", "markevery": list(lonely)} if lonely.any() else {}
    width = 1.4 if len(x) <= 150 else 0.9
    return axes.plot(x, y, color=colour, linewidth=width, markersize=2.5, **dots | style)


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
