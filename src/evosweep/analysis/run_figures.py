"""The figures of one run."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from evosweep.analysis import plotting
from evosweep.analysis.family_tree import family_tree
from evosweep.analysis.goals import METRIC, RETURN, goal_of, on_fitness, scored_champion, spoken
from evosweep.analysis.history import (
    anyone_inherits,
    finite,
    grid,
    search_space,
    varying_hyperparameters,
)
from evosweep.analysis.plotting import BLUE, GREEN, GREY, INK, RED, SKY
from evosweep.analysis.wording import compact, sentence_case
from evosweep.record import layout
from evosweep.record.reader import Run

_OUTCOMES = {"elite": GREEN, "selected": SKY, "discarded": GREY}
_INJECTIONS = f"{layout.TRAIN}injections_"
_AGENT_RETURN = f"{layout.TRAIN}agent_return"
_COUNTERS = ("env_steps", ".episodes", ".updates")
_MOST_BARS = 50

Entries = list[tuple[Any, str]]


def run_figures(run: Run) -> Iterator[tuple[str, Figure]]:
    """The figures that apply, by name."""
    members = run.members
    if members.empty:
        return
    alone = run.config["population"] == 1
    line = members if alone else members.merge(run.schedule()[["generation", "member"]])
    whose = "Champion's" if scored_champion(run) else "Leader's"
    yield "fitness", _fitness(run, line, whose)
    goal = goal_of(run.config)
    scored = [column for column in members.columns if column.startswith(METRIC)]
    if goal != RETURN and RETURN in members:
        scored.insert(0, RETURN)
    if scored := [column for column in scored if np.isfinite(finite(members[column])).any()]:
        yield "metrics", _metrics(members, line, scored, whose)
    if anyone_inherits(members):
        yield "lineage", family_tree(members, line["member"].to_numpy(), f"{whose} line")
    if varying_hyperparameters(members):
        yield "hyperparameters", _hyperparameters(run, line, whose)
    if not run.candidates.empty:
        own = run.candidates.merge(line[["generation", "member"]])
        yield "candidates", _candidates(own, line, goal)
    if f"{_INJECTIONS}elite" in members:
        yield "injections", _injections(line)
    metrics = [
        column
        for column in members.columns
        if column.startswith(layout.TRAIN)
        and not column.startswith(_INJECTIONS)
        and not column.endswith(_COUNTERS)
        and np.isfinite(finite(members[column])).any()
    ]
    if metrics:
        yield "training", _metrics(members, line, metrics, whose)


def _fitness(run: Run, line: pd.DataFrame, whose: str) -> Figure:
    figure, (axes,) = plotting.panels(1, 2.8)
    entries = _population(axes, run.members, line, "fitness", whose)
    if not run.evaluations.empty:
        scores = run.evaluations
        marks = axes.errorbar(
            scores["generation"],
            finite(on_fitness(scores, "mean")),
            finite(on_fitness(scores, "stderr")),
            fmt="o",
            color=INK,
            markersize=3 if len(scores) <= 40 else 1.5,
            elinewidth=0.7,
            zorder=4,
        )
        entries.append((marks, "Unseen episodes"))
    goal = goal_of(run.config)
    axes.set_ylabel("Fitness" if goal == RETURN else plotting.wrap(f"Fitness: {spoken(goal)}", 40))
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
        unit = plotting.hyperparameter_axis(axes, space.get(name), values).encode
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
    evolved = candidates[candidates["origin"].isin(["sampled", "elite"])]
    entries = _bands(axes, evolved, "fitness", "Evolved candidates") if len(evolved) else []
    # CEM-RL has no standing agent: its column is the mean of the updated candidates.
    has_agent = _AGENT_RETURN in line and not (candidates["origin"] == "updated").any()
    if has_agent and goal == RETURN:
        (agent,) = _line(axes, line["generation"], finite(line[_AGENT_RETURN]), RED)
        entries.append((agent, "Agent"))
    for origin, colour in (("updated", RED), ("injected", GREEN)):
        chosen = candidates[candidates["origin"] == origin]
        if len(chosen):
            median = _by_generation(chosen, "fitness").median()
            style = {"linestyle": "none", "marker": "o"} if origin == "injected" else {}
            (marks,) = _line(axes, median.index, median, colour, **style)
            entries.append((marks, f"{origin.capitalize()} candidates, median"))
    axes.set_ylabel(plotting.wrap(sentence_case(spoken(goal)), 40))
    plotting.generation_axis(axes)
    plotting.legend(figure, entries)
    return figure


def _injections(line: pd.DataFrame) -> Figure:
    figure, (axes,) = plotting.panels(1, 1.6)
    width = math.ceil(len(line) / _MOST_BARS)
    counts = (
        line[[_INJECTIONS + outcome for outcome in _OUTCOMES]].groupby(line.index // width).sum()
    )
    middles = counts.index * width + (width + 1) / 2
    entries, bottom = [], np.zeros(len(counts))
    for outcome, colour in _OUTCOMES.items():
        heights = counts[_INJECTIONS + outcome].to_numpy()
        bars = axes.bar(middles, heights, 0.85 * width, bottom, color=colour, linewidth=0)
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
        axes.set_title(plotting.wrap(column.removeprefix(layout.TRAIN).removeprefix(METRIC), 24))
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
    quantiles = _by_generation(rows, column).quantile(np.linspace(0, 1, 5)).unstack()
    generations = quantiles.index.to_numpy()
    least, lower, median, upper, most = quantiles.to_numpy().T
    if len(generations) == 1:  # a band needs a width
        generations = generations + np.array([-0.25, 0.25])
    if np.isfinite(median).any():
        # One member on its way to infinity must not flatten all the others.
        reach = 4 * (np.nanmax(upper) - np.nanmin(lower)) or np.inf
        least, most = np.clip([least, most], np.nanmin(lower) - reach, np.nanmax(upper) + reach)
    outer = axes.fill_between(generations, least, most, color=BLUE, alpha=0.13, linewidth=0)
    inner = axes.fill_between(generations, lower, upper, color=BLUE, alpha=0.28, linewidth=0)
    (middle,) = _line(axes, quantiles.index, median, BLUE)
    return [(outer, label), (inner, "Middle half"), (middle, "Median")]


def _by_generation(rows: pd.DataFrame, column: str) -> Any:
    return pd.Series(finite(rows[column])).groupby(rows["generation"].to_numpy())


def _line(axes: Axes, x: Any, y: Any, colour: str, **style: Any) -> list[Any]:
    """A line, with dots on the points that have no neighbour to be joined to."""
    known = np.pad(np.isfinite(y), 1)
    lonely = known[1:-1] & ~known[:-2] & ~known[2:]
    dots: dict[str, Any] = {"marker": "o", "markevery": list(lonely)} if lonely.any() else {}
    width = 1.4 if len(x) <= 150 else 0.9
    return axes.plot(x, y, color=colour, linewidth=width, markersize=2.5, **dots | style)
