"""The figures of many runs. An arm has the same colour in all of them."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from evosweep.analysis import plotting
from evosweep.analysis.comparison import Comparison, Contest, Row
from evosweep.analysis.history import search_space
from evosweep.analysis.plotting import GREY, INK, PALETTE, wrap
from evosweep.analysis.statistics import Estimate
from evosweep.analysis.wording import compact, sentence_case
from evosweep.core.space import Dimension

MOST_SCHEDULES = 4
MOST_STRETCHES = 50  # of generations, over each of which a long schedule is averaged
_MOST_CURVES = 5  # in a panel, once there are more arms than colours
_DASHES = ("-", "--", ":", "-.")  # which tell apart arms of one colour
_MEASURES = {"evaluation": "{} on unseen episodes", "fitness": "Best member's {}"}

CLOCKS = {
    "env_steps": "Environment steps of the whole run",
    "generation": "Generation",
    "seconds": "Seconds of the whole run",
}

Colours = Mapping[str, str]


class Schedules(NamedTuple):
    """The champions' values of one hyperparameter.

    Attributes:
        scale: It holds all the values.
        quartiles: For each arm, those of its seeds by generation, in the scale's unit interval.
    """

    scale: Dimension
    quartiles: dict[str, pd.DataFrame]


def arm_colours(comparison: Comparison) -> dict[str, str]:
    return {arm: PALETTE[index % len(PALETTE)] for index, arm in enumerate(comparison.arms)}


def comparison_figures(comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    """The figures that apply, by name."""
    colours = arm_colours(comparison)
    started = [c for c in comparison.contests if any(result.curves for result in c.results)]
    if started:
        yield "curves", _curves(started, colours, timed=False)
    if timed := [contest for contest in started if contest.timed_curves]:
        yield "curves-seconds", _curves(timed, colours, timed=True)
    if comparison.scored:
        yield "returns", _returns(comparison, colours)
    if comparison.overall:
        yield "profiles", _profiles(comparison.overall, colours)
    if contested := [contest for contest in comparison.scored if contest.duels]:
        yield "probabilities", _probabilities(contested, colours)
    for name, contest in schedule_names(comparison).items():
        yield name, _schedules(contest, colours)


def schedule_names(comparison: Comparison) -> dict[str, Contest]:
    """The environments that have a figure of schedules, by its name."""
    names = {}
    for number, contest in enumerate(comparison.contests, start=1):
        words = [str(number), *re.findall("[a-z0-9]+", contest.environment.lower())[:4]]
        if _scheduled(contest):
            names["-".join(["schedules", *words * (len(comparison.contests) > 1)])] = contest
    return names


def measure_label(contest: Contest) -> str:
    return sentence_case(_MEASURES[contest.measure].format(contest.unit))


def schedules_of(contest: Contest) -> dict[str, Schedules]:
    """By hyperparameter, for the best arms that searched."""
    rows = _scheduled(contest)
    runs = [run for row in rows for run in row.counted]
    space = {name: dim for run in runs for name, dim in search_space(run.config).items()}
    found = {}
    for name in dict.fromkeys(name for run in runs for name in run.schedule.columns):
        values = np.concatenate([run.schedule[name] for run in runs if name in run.schedule])
        scale = plotting.covering(space.get(name), values)
        seeds = {r.arm: [x.schedule[name] for x in r.counted if name in x.schedule] for r in rows}
        quartiles = {arm: _quartiles(each, scale) for arm, each in seeds.items() if each}
        found[name] = Schedules(scale, quartiles)
    return found


def _quartiles(seeds: Sequence[pd.Series], scale: Dimension) -> pd.DataFrame:
    table = pd.concat(seeds, axis=1)
    heights = pd.DataFrame(scale.encode(table.to_numpy()), table.index).where(table.notna().values)
    stretches = np.arange(len(table)) // math.ceil(len(table) / MOST_STRETCHES)
    heights = heights.reset_index().groupby(stretches).mean().set_index("generation")
    return heights.quantile([0.25, 0.5, 0.75], axis=1).T


def _shade(axes: Axes, x: Any, low: Any, high: Any, colour: str, step: Any = None) -> None:
    axes.fill_between(x, low, high, step=step, **_shading(colour))


def _shading(colour: str) -> dict[str, Any]:
    """Edges of its own colour tell whose a band is, where several overlap."""
    return {"facecolor": (colour, 0.07), "edgecolor": (colour, 0.45), "linewidth": 0.4}


def _band(meaning: str) -> tuple[Patch, str]:
    return Patch(**_shading(INK)), f"Each arm's band: {meaning}. Grey where bands overlap"


def _curves(contests: Sequence[Contest], colours: Colours, timed: bool) -> Figure:
    arms = list(colours)
    crowded = len(arms) > len(PALETTE)
    size = math.ceil(len(arms) / math.ceil(len(arms) / _MOST_CURVES)) if crowded else len(arms)
    batches = [
        (contest, rows)
        for contest in contests
        for start in range(0, len(arms), size)
        if (rows := [row for row in contest.rows if row.arm in arms[start : start + size]])
    ]
    height = 2.9 if crowded else 2.8 if len(batches) == 1 else 2.1
    figure, all_axes = plotting.panels(len(batches), height)
    for axes, (contest, rows) in zip(all_axes, batches, strict=True):
        _draw_curves(axes, contest, rows, colours, "seconds" if timed else contest.clock)
        if crowded:
            axes.legend(
                [Line2D([], [], color=colours[row.arm]) for row in rows],
                [wrap(row.arm, 44) for row in rows],
                loc="upper left",
                bbox_to_anchor=(0, -0.27),
                borderaxespad=0,
                fontsize=7,
                labelspacing=0.25,
            )
    key: list[tuple[Artist, str]] = [_band("the 95% confidence interval")]
    if crowded:
        key.append((Line2D([], [], color=GREY, linewidth=0.5), "The arms of the other panels"))
    else:
        plotting.legend(figure, [(Line2D([], [], color=colours[arm]), arm) for arm in arms])
    if any(contest.unfinished for contest in contests):
        key.append((Line2D([], [], color=INK, linestyle=":", marker="x"), "An unfinished run"))
    plotting.key(figure, key)
    return figure


def _draw_curves(
    axes: Axes, contest: Contest, rows: Sequence[Row], colours: Colours, clock: str
) -> None:
    shown, bands = {row.arm for row in rows}, []
    for arm, curve in contest.curves_along(clock).items():
        x = curve[clock]
        if arm in shown:
            bands.append((x, curve["low"], curve["high"], colours[arm]))
            axes.plot(x, curve["mean"], color=colours[arm], marker="o" if len(x) == 1 else "")
        else:
            axes.plot(x, curve["mean"], color=GREY, linewidth=0.5, zorder=0.9)
    for run in contest.unfinished:
        if run.arm in shown:
            curve = run.curves[contest.measure]
            x, y = curve[clock], curve["value"]
            axes.plot(x, y, "x:", color=colours[run.arm], linewidth=0.9, markevery=[-1])
    axes.margins(y=0.15)
    axes.set_ylim(axes.get_ylim())  # the bands of a few seeds would flatten the curves
    for x, low, high, colour in bands:
        _shade(axes, x, low, high, colour)
    axes.set_title(wrap(contest.environment, 36))
    axes.set_ylabel(wrap(measure_label(contest), 32))
    if clock != "generation":
        axes.set_xlabel(CLOCKS[clock])
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(lambda value, _: compact(value))
    else:
        plotting.generation_axis(axes)


def _returns(comparison: Comparison, colours: Colours) -> Figure:
    contests = comparison.scored
    labels = [[f"{wrap(row.arm, 30)} ({len(row.counted)})" for row in c.ranking] for c in contests]
    figure, grid = _forest(labels, columns=2 if comparison.has_iqm else 1)
    for (left, *right), contest in zip(grid, contests, strict=True):
        for y, row in enumerate(contest.ranking):
            scores = np.concatenate(row.samples)
            for axes, estimate in zip([left, *right], (row.mean, row.shown_iqm), strict=False):
                _draw_estimate(axes, y, estimate, colours[row.arm])
                style = {"markersize": 2.6, "markeredgewidth": 0, "alpha": 0.55}
                axes.plot(scores, np.full(len(scores), y), "o", color=INK, **style)
        unit = f"normalized {contest.unit}" if contest is comparison.overall else contest.unit
        left.set_title(wrap(contest.environment, 28))
        left.set_xlabel(wrap(f"Mean {unit}", 40))
        for axes in right:
            axes.sharex(left)
            axes.set_xlabel(wrap(f"Interquartile mean {unit}", 40))
        left.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return figure


def _profiles(overall: Contest, colours: Colours) -> Figure:
    figure, (axes,) = plotting.panels(1, 2.6)
    entries, arms = [], list(colours)
    for arm, profile in overall.profiles.items():
        x, band = profile["threshold"], (profile["low"], profile["high"])
        _shade(axes, x, *band, colours[arm], step="pre")
        dashes = _DASHES[arms.index(arm) // len(PALETTE) % len(_DASHES)]
        (line,) = axes.step(x, profile["share"], where="pre", color=colours[arm], linestyle=dashes)
        entries.append((line, arm))
    axes.set_ylim(-0.03, 1.03)
    axes.set_xlabel(f"Normalized {overall.unit}")
    axes.set_ylabel("Share of runs that reach it")
    plotting.legend(figure, entries)
    plotting.key(figure, [_band("the 95% confidence interval")])
    return figure


def _probabilities(contests: Sequence[Contest], colours: Colours) -> Figure:
    labels = [[wrap(duel.row.arm, 30) for duel in c.main_duels] for c in contests]
    rivals = [[wrap(duel.other.arm, 30) for duel in c.main_duels] for c in contests]
    figure, grid = _forest(
        [list(map(_taller, *both)) for both in zip(labels, rivals, strict=True)], 1
    )
    for (axes,), contest, ours, theirs in zip(grid, contests, labels, rivals, strict=True):
        for y, duel in enumerate(contest.main_duels):
            _draw_estimate(axes, y, duel.probability, colours[duel.row.arm])
        axes.axvline(0.5, color=INK, linewidth=0.7, linestyle=":")
        axes.set_xlim(-0.02, 1.02)
        axes.set_xticks(np.linspace(0, 1, 5))
        axes.set_title(wrap(contest.environment, 48))
        axes.set_yticks(range(len(ours)), ours)
        right = axes.secondary_yaxis("right")
        right.set_ticks(range(len(theirs)), theirs)
        right.tick_params(length=0)
        right.spines["right"].set_visible(False)
    axes.set_xlabel("Probability that the left arm beats the right")
    return figure


def _taller(one: str, other: str) -> str:
    return max(one, other, key=lambda label: label.count("\n"))


def _forest(labels: Sequence[Sequence[str]], columns: int) -> tuple[Figure, np.ndarray]:
    """A row of axes per list of labels, with a line for each label, from the top."""
    lines = max(label.count("\n") + 1 for block in labels for label in block)
    heights = [len(block) * (0.12 + 0.13 * lines) + 0.1 for block in labels]
    figure = plotting.canvas(sum(heights) + 0.7 * len(labels))
    grid = figure.subplots(len(labels), columns, squeeze=False, height_ratios=heights)
    for row, block in zip(grid, labels, strict=True):
        for axes in row:
            axes.set_yticks(range(len(block)), block if axes is row[0] else [""] * len(block))
            axes.set_ylim(len(block) - 0.4, -0.6)
            axes.set_xmargin(0.05)
            axes.tick_params(axis="y", length=0)
            axes.spines["left"].set_visible(False)
    return figure, grid


def _draw_estimate(axes: Axes, y: int, estimate: Estimate, colour: str) -> None:
    ends = [estimate.low, estimate.high]
    axes.plot(ends, [y, y], color=colour, alpha=0.4, linewidth=9, solid_capstyle="butt")
    axes.plot(estimate.value, y, "|", color=colour, markersize=12, markeredgewidth=2)


def _scheduled(contest: Contest) -> list[Row]:
    rows = [row for row in contest.ranking if any(run.schedule.size for run in row.counted)]
    return rows[:MOST_SCHEDULES]


def _schedules(contest: Contest, colours: Colours) -> Figure:
    rows = _scheduled(contest)
    if len({colours[row.arm] for row in rows}) < len(rows):  # more arms than colours
        colours = dict(zip((row.arm for row in rows), PALETTE, strict=False))
    schedules = schedules_of(contest)
    figure, all_axes = plotting.panels(len(schedules), 1.75 if len(schedules) > 1 else 2.3)
    for axes, (name, (scale, arms)) in zip(all_axes, schedules.items(), strict=True):
        plotting.hyperparameter_axis(axes, scale)
        for arm, quartiles in arms.items():
            lower, median, upper = quartiles.to_numpy().T
            colour, x = colours[arm], quartiles.index
            _shade(axes, x, lower, upper, colour, step="mid")
            axes.step(x, median, "o-" if len(x) == 1 else "-", where="mid", color=colour)
        axes.set_title(wrap(name, 36))
        plotting.generation_axis(axes)
    plotting.legend(figure, [(Line2D([], [], color=colours[row.arm]), row.arm) for row in rows])
    plotting.key(figure, [_band("the middle half of the seeds")])
    return figure
