"""The charts and figures of many runs. An arm has the same colour in all of them."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from evosweep.analysis import wording
from evosweep.analysis.caveats import FEWEST_SEEDS
from evosweep.analysis.charts import (
    INK,
    PALETTE,
    Chart,
    Key,
    Panel,
    Series,
    evenly,
    on_scale,
)
from evosweep.analysis.comparison import Comparison, Contest, Row
from evosweep.analysis.history import search_space
from evosweep.analysis.plotting import Figure, canvas, draw, wrap
from evosweep.analysis.statistics import Estimate
from evosweep.core.space import Dimension
from evosweep.record.scales import covering

MOST_SCHEDULES = 4
MOST_STRETCHES = 50  # of generations, over each of which a long schedule is averaged

_MOST_CURVES = 5  # in a figure's panel, once there are more arms than colours
_MOST_POINTS = 200  # of a run that is drawn beside the means
_MOST_BANDS = 3  # that a page shows at first: more of them blend into grey
_DASHES = ("solid", "dash", "dashdot", "longdash")  # which tell apart arms of one colour
_MEASURES = {"evaluation": "{} on unseen episodes", "fitness": "Best member's {}"}
_CLOCKS = {
    "env_steps": "Environment steps of the whole run",
    "generation": "Generation",
    "seconds": "Seconds of the whole run",
}

Colours = Mapping[str, str]


def arm_colours(comparison: Comparison) -> dict[str, str]:
    return {arm: PALETTE[index % len(PALETTE)] for index, arm in enumerate(comparison.arms)}


def comparison_charts(comparison: Comparison) -> dict[str, Chart]:
    """Those that apply, by name."""
    keys = [
        Key(arm, colour, _DASHES[index // len(PALETTE) % len(_DASHES)])
        for index, (arm, colour) in enumerate(arm_colours(comparison).items())
    ]
    charts = {}
    if started := [c for c in comparison.contests if any(run.curves for run in c.results)]:
        charts["curves"] = _curves(started, keys)
    if comparison.overall:
        charts["profiles"] = _of_arms(keys, [_profiles(comparison.overall, comparison.arms)])
    for name, contest in schedule_names(comparison).items():
        panels = _schedules(contest, comparison.arms)
        charts[name] = _of_arms(keys, panels, "middle half of the seeds")
    return charts


def comparison_figures(comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    """One for each view of each chart, and two that a page shows as they are."""
    for name, chart in comparison_charts(comparison).items():
        for view, indices in chart.views or [("", range(len(chart.panels)))]:
            panels = [chart.panels[index] for index in indices]
            if name == "curves" and len(chart.keys) > len(PALETTE):
                panels = [part for panel in panels for part in _split(panel, len(chart.keys))]
            yield (
                f"{name}-seconds" if view == "seconds" else name,
                draw(chart._replace(panels=panels)),
            )
    if comparison.scored:
        yield "returns", _returns(comparison, arm_colours(comparison))
    if contested := [contest for contest in comparison.scored if contest.duels]:
        yield "probabilities", _probabilities(contested, arm_colours(comparison))


def _split(panel: Panel, arms: int) -> Iterator[Panel]:
    """Panels with a few arms each, and one y axis."""
    size = math.ceil(arms / math.ceil(arms / _MOST_CURVES))
    heights = np.concatenate([series.y for series in panel.series])
    for batch in range(math.ceil(arms / size)):
        if drawn := [series for series in panel.series if series.key // size == batch]:
            yield panel._replace(series=drawn, fit=[heights.min(), heights.max()])


def _of_arms(
    keys: Sequence[Key], panels: Iterable[Panel], bands: str = "95% confidence interval"
) -> Chart:
    """Its legend has only the arms that it draws."""
    panels = list(panels)
    used = sorted({series.key for panel in panels for series in panel.series})
    panels = [
        panel._replace(series=[x._replace(key=used.index(x.key)) for x in panel.series])
        for panel in panels
    ]
    return Chart([keys[i] for i in used], panels, bands=bands, shaded=len(used) <= _MOST_BANDS)


def _curves(contests: Sequence[Contest], keys: Sequence[Key]) -> Chart:
    arms = [key.name for key in keys]
    stepped = [_curve_panel(contest, contest.clock, arms) for contest in contests]
    timed = [_curve_panel(contest, "seconds", arms) for contest in contests if contest.timed_curves]
    chart = _of_arms(keys, stepped + timed)
    if any(len(row.counted) < FEWEST_SEEDS for contest in contests for row in contest.ranking):
        chart = chart._replace(shaded=False)  # their bands would cover the whole panel
    if not timed:
        return chart
    clock = "steps" if any(contest.clock == "env_steps" for contest in contests) else "generations"
    indices = range(len(chart.panels))
    views = [(clock, indices[: len(stepped)]), ("seconds", indices[len(stepped) :])]
    return chart._replace(views=views, choice="Cost in")


def _curve_panel(contest: Contest, clock: str, arms: Sequence[str]) -> Panel:
    drawn = [
        Series(arms.index(arm), curve[clock], curve["mean"], curve["low"], curve["high"])
        for arm, curve in contest.curves_along(clock).items()
    ]
    for run in contest.unfinished:
        curve = run.curves[contest.measure]
        curve = curve.iloc[evenly(len(curve), _MOST_POINTS)]
        name = f"{run.name} ({run.status})"
        x, y = curve[clock], curve["value"]
        drawn.append(Series(arms.index(run.arm), x, y, style="dotted", name=name))
    measure = wording.sentence_case(_MEASURES[contest.measure].format(contest.unit))
    return Panel(contest.environment, _CLOCKS[clock], measure, drawn, continuous=True)


def _profiles(overall: Contest, arms: Sequence[str]) -> Panel:
    drawn = [
        Series(arms.index(arm), x["threshold"], x["share"], x["low"], x["high"], "steps")
        for arm, x in overall.profiles.items()
    ]
    titles = f"Normalized {overall.unit}", "Share of runs that reach it"
    return Panel("", *titles, drawn, range=(-0.03, 1.03))


# The champions' schedules


def schedule_names(comparison: Comparison) -> dict[str, Contest]:
    """The environments that have a figure of schedules, by its name."""
    names = {}
    for number, contest in enumerate(comparison.contests, start=1):
        words = [str(number), *re.findall("[a-z0-9]+", contest.environment.lower())[:4]]
        if _scheduled(contest):
            names["-".join(["schedules", *words * (len(comparison.contests) > 1)])] = contest
    return names


def _scheduled(contest: Contest) -> list[Row]:
    rows = [row for row in contest.ranking if any(run.schedule.size for run in row.counted)]
    return rows[:MOST_SCHEDULES]


def _schedules(contest: Contest, arms: Sequence[str]) -> Iterator[Panel]:
    """One for each hyperparameter of the best arms that searched."""
    rows = _scheduled(contest)
    runs = [run for row in rows for run in row.counted]
    space = {name: dim for run in runs for name, dim in search_space(run.config).items()}
    for name in dict.fromkeys(name for run in runs for name in run.schedule.columns):
        values = pd.concat([run.schedule[name] for run in runs if name in run.schedule]).dropna()
        scale, drawn = covering(space.get(name), values.to_numpy()), []
        for row in rows:
            if seeds := [run.schedule[name] for run in row.counted if name in run.schedule]:
                drawn.append(_middle_half(arms.index(row.arm), seeds, scale))
        yield on_scale(name, scale, drawn)


def _middle_half(key: int, seeds: Sequence[pd.Series], scale: Dimension) -> Series:
    table = pd.concat(seeds, axis=1).sort_index()
    heights = pd.DataFrame(scale.encode(table.to_numpy()), table.index).where(table.notna().values)
    stretches = np.arange(len(table)) // math.ceil(len(table) / MOST_STRETCHES)
    heights = heights.reset_index().groupby(stretches).mean().set_index("generation")
    quartiles = heights.quantile([0.25, 0.5, 0.75], axis=1).to_numpy()
    values = (map(wording.value, scale.decode(column).tolist()) for column in quartiles.T)
    text = [f"{middle} [{lower}, {upper}]" for lower, middle, upper in values]
    low, median, high = quartiles
    return Series(key, heights.index, median, low, high, "steps", text)


# Estimates with their intervals, one below the other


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
    figure = canvas(sum(heights) + 0.7 * len(labels))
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
