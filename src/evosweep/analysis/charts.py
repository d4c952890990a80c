"""Charts that the browser draws, as plain data. `templates/charts.js` gives them to Plotly.

A chart costs a page a few kilobytes, and almost no time. So every run of a large study can have
its own, which figures from Matplotlib would not allow. Their size has a bound, however long the run
or many its metrics.
"""

import base64
import functools
import gzip
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from plotly.offline import get_plotlyjs

from evosweep.analysis import plotting, wording
from evosweep.analysis.caveats import FEWEST_SEEDS
from evosweep.analysis.comparison import Comparison, Contest
from evosweep.analysis.comparison_figures import (
    CLOCKS,
    arm_colours,
    measure_label,
    schedule_names,
    schedules_of,
)
from evosweep.analysis.history import (
    RETURN,
    anyone_inherits,
    champion_line,
    finite,
    goal_of,
    grid,
    quartiles,
    search_space,
    spoken,
    varying_hyperparameters,
    within_reach,
)
from evosweep.analysis.plotting import BLUE, GREY, INK, RED
from evosweep.analysis.run_figures import (
    INJECTIONS,
    MOST_METRICS,
    OUTCOMES,
    candidate_lines,
    evolved,
    fitness_label,
    has_living_descendants,
    injection_counts,
    learner_metrics,
    metric_name,
    task_metrics,
    untangle,
    whose_line,
)
from evosweep.core.space import Dimension
from evosweep.record import layout
from evosweep.record.reader import Run

Style = Literal["line", "steps", "dotted", "dots", "cloud", "bars", "branches"]
Data = dict[str, Any]

_DASHES = ("solid", "dash", "dashdot", "longdash")  # which tell apart arms of one colour
_MOST_POINTS = 200  # of a run that is drawn beside the means
_MOST_BANDS = 3  # at first: more of them blend into grey

_MOST_GENERATIONS = 400  # in one panel
_MOST_METRIC_POINTS = 6000  # generations, in all the panels of a chart of metrics together
_FEWEST_GENERATIONS = 20  # however many metrics share those
_MOST_DOTS = 2000  # or branches


class Key(NamedTuple):
    """An entry of the legend, which switches its series on and off.

    Attributes:
        dash: That of its lines, or `dots`.
        shade: The opacity of a key that stands for a band alone.
    """

    name: str
    colour: str
    dash: str = "solid"
    shade: float = 0


class Chart(NamedTuple):
    """Panels that share a legend.

    Attributes:
        views: The reader chooses one of these, each a name and the indices of its panels.
        choice: What the views differ in.
        bands: What the bands around the lines mean, if they have a switch of their own.
        shaded: Whether that switch is on at first.
        thinned: Whether some generations are left out.
    """

    keys: Sequence[Key]
    panels: Sequence[Data]
    views: Sequence[tuple[str, Sequence[int]]] = ()
    choice: str = ""
    bands: str = ""
    shaded: bool = True
    thinned: bool = False


@functools.cache
def packed_library() -> str:
    """plotly.js, compressed: as it comes, it would take nearly all of a page's 5 MB."""
    return base64.b64encode(gzip.compress(get_plotlyjs().encode(), 6, mtime=0)).decode()


def panel(title: str, x_title: str, y_title: str, drawn: Iterable[Data], **axis: Any) -> Data:
    """Axes and what they show.

    Args:
        axis: The y axis has a `range`, or else fits the lines shown and the values in `fit`. It
            may have `ticks` with `tickTexts`, and dotted `bounds`. Lines along a `continuous`
            x axis can be read between their points.
    """
    return {"title": title, "xTitle": x_title, "yTitle": y_title, "series": list(drawn), **axis}


def series(key: int, x: Any, style: Style = "line", **parts: Any) -> Data:
    """A line `y`, a band from `low` to `high`, or both.

    Pointing at it shows those numbers, or else its `text`, under its key's name or its own `name`.
    """
    numeric = {name: numbers(x) for name, x in parts.items() if name in ("y", "low", "high")}
    return {"key": key, "style": style, "x": numbers(x, digits=10), **parts, **numeric}


def numbers(values: Any, digits: int = 6) -> list[float | None]:
    """As short in JSON as they can be."""
    rounded = (float(f"{x:.{digits}g}") for x in finite(values).tolist())
    return [
        None if math.isnan(x) else int(x) if x % 1 == 0 and abs(x) < 1e15 else x for x in rounded
    ]


def evenly(length: int, most: int) -> np.ndarray:
    """At most so many indices, from the first to the last."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(int)


def scale_axis(scale: Dimension) -> Data:
    """For a hyperparameter, which is drawn in its scale's unit interval."""
    places, texts = plotting.marks(scale)
    return {"range": [-0.05, 1.05], "ticks": numbers(places), "tickTexts": texts}


def comparison_charts(comparison: Comparison) -> dict[str, Chart]:
    """By the names of the figures whose places they take."""
    keys = [
        Key(arm, colour, _DASHES[index // len(plotting.PALETTE) % len(_DASHES)])
        for index, (arm, colour) in enumerate(arm_colours(comparison).items())
    ]
    charts = {
        name: _of_arms(keys, _schedules(contest, comparison.arms), "middle half of the seeds")
        for name, contest in schedule_names(comparison).items()
    }
    if started := [c for c in comparison.contests if any(run.curves for run in c.results)]:
        charts["curves"] = _curves(started, keys)
    if comparison.overall:
        charts["profiles"] = _of_arms(keys, [_profiles(comparison.overall, comparison.arms)])
    return charts


def _of_arms(
    keys: Sequence[Key], panels: Iterable[Data], bands: str = "95% confidence interval"
) -> Chart:
    """Its legend has only the arms that it draws."""
    panels = list(panels)
    used = sorted({drawn["key"] for each in panels for drawn in each["series"]})
    for drawn in (drawn for each in panels for drawn in each["series"]):
        drawn["key"] = used.index(drawn["key"])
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


def _curve_panel(contest: Contest, clock: str, arms: Sequence[str]) -> Data:
    drawn = [
        series(arms.index(arm), curve[clock], y=curve["mean"], low=curve["low"], high=curve["high"])
        for arm, curve in contest.curves_along(clock).items()
    ]
    for run in contest.unfinished:
        curve = run.curves[contest.measure]
        curve = curve.iloc[evenly(len(curve), _MOST_POINTS)]
        name = f"{run.name} ({run.status})"
        drawn.append(
            series(arms.index(run.arm), curve[clock], "dotted", y=curve["value"], name=name)
        )
    titles = contest.environment, CLOCKS[clock], measure_label(contest)
    return panel(*titles, drawn, continuous=True)


def _profiles(overall: Contest, arms: Sequence[str]) -> Data:
    drawn = (
        series(arms.index(arm), x["threshold"], "steps", y=x["share"], low=x["low"], high=x["high"])
        for arm, x in overall.profiles.items()
    )
    titles = f"Normalized {overall.unit}", "Share of runs that reach it"
    return panel("", *titles, drawn, range=[-0.03, 1.03])


def _schedules(contest: Contest, arms: Sequence[str]) -> Iterator[Data]:
    for name, (scale, by_arm) in schedules_of(contest).items():
        drawn = []
        for arm, spread in by_arm.items():
            low, median, high = spread.to_numpy().T
            values = (map(wording.value, scale.decode(row).tolist()) for row in spread.to_numpy())
            text = [f"{middle} [{lower}, {upper}]" for lower, middle, upper in values]
            parts = {"y": median, "low": low, "high": high, "text": text}
            drawn.append(series(arms.index(arm), spread.index, "steps", **parts))
        yield panel(name, "Generation", "", drawn, **scale_axis(scale))


def run_charts(run: Run) -> dict[str, Chart]:
    """By the names of the figures that show the same."""
    members = run.members
    if members.empty:
        return {}
    line, whose = champion_line(run), whose_line(run)
    charts = {"fitness": _fitness(run, line, whose)}
    for name, columns in (("metrics", task_metrics(run)), ("training", learner_metrics(members))):
        if columns:
            charts[name] = _metrics(members, line, columns, whose)
    if anyone_inherits(members):
        charts["lineage"] = _lineage(members, line, whose)
    if varying_hyperparameters(members):
        charts["hyperparameters"] = _hyperparameters(run, line, whose)
    if not run.candidates.empty:
        charts["candidates"] = _candidates(run, line)
    if f"{INJECTIONS}elite" in members:
        charts["injections"] = _injections(line)
    return charts


def _fitness(run: Run, line: pd.DataFrame, whose: str) -> Chart:
    chart = _population(run.members, line, ["fitness"], whose, _MOST_GENERATIONS)
    only: Data = chart.panels[0] | {"title": "", "yTitle": fitness_label(run)}
    if run.evaluations.empty:
        return chart._replace(panels=[only])
    scores = run.evaluations.iloc[evenly(len(run.evaluations), _MOST_GENERATIONS)]
    mean, error = (finite(scores[f"fitness_{name}"]) for name in ("mean", "stderr"))
    bars = {"y": mean, "low": mean - error, "high": mean + error}
    only["series"].append(series(len(chart.keys), scores["generation"], "dots", **bars))
    return chart._replace(keys=[*chart.keys, Key("Unseen episodes", INK, "dots")], panels=[only])


def _metrics(members: pd.DataFrame, line: pd.DataFrame, columns: list[str], whose: str) -> Chart:
    most = int(np.clip(_MOST_METRIC_POINTS // len(columns), _FEWEST_GENERATIONS, _MOST_GENERATIONS))
    chart = _population(members, line, columns, whose, most)
    if len(columns) <= MOST_METRICS:
        return chart
    first = f"the first {MOST_METRICS} of {len(columns)}", range(MOST_METRICS)
    each = [(metric_name(column), [index]) for index, column in enumerate(columns)]
    return chart._replace(views=[first, *each], choice="Metric")


def _population(
    members: pd.DataFrame, line: pd.DataFrame, columns: list[str], whose: str, most: int
) -> Chart:
    """A panel for each column: how the members are spread, and the champion's line."""
    generations = members["generation"].unique()
    shown = generations[evenly(len(generations), most)]
    alone = len(members) == len(generations)
    line = line[line["generation"].isin(shown)]
    keys = [] if alone else _spread_keys("All members")
    spreads = quartiles(members[members["generation"].isin(shown)], columns)
    panels = []
    for column, spread in zip(columns, spreads, strict=True):
        drawn = [] if alone else _spread(shown, spread)
        drawn.append(series(len(keys), line["generation"], y=line[column]))
        panels.append(panel(metric_name(column), "Generation", "", drawn, fit=_fit(spread)))
    own = Key("The only member", BLUE) if alone else Key(f"{whose} line", RED)
    return Chart([*keys, own], panels, thinned=len(shown) < len(generations))


def _spread_keys(everyone: str) -> list[Key]:
    return [
        Key(everyone, BLUE, shade=0.13),
        Key("Middle half", BLUE, shade=0.28),
        Key("Median", BLUE),
    ]


def _spread(x: np.ndarray, spread: np.ndarray) -> list[Data]:
    least, lower, median, upper, most = spread
    bands = [series(0, x, low=least, high=most), series(1, x, low=lower, high=upper)]
    return [*bands, series(2, x, y=median)]


def _fit(spread: np.ndarray) -> list[float | None]:
    """Values that the y axis makes room for, beside the lines."""
    least, most = within_reach(spread)
    return numbers([np.fmin.reduce(least), np.fmax.reduce(most)])


def _hyperparameters(run: Run, line: pd.DataFrame, whose: str) -> Chart:
    members, space = run.members, search_space(run.config)
    generations, size = grid(members, "member").shape
    dotted = members["generation"].isin(evenly(generations, max(2, _MOST_DOTS // size)) + 1)
    line = line.iloc[evenly(len(line), _MOST_GENERATIONS)]
    panels = []
    for name in varying_hyperparameters(members):
        values, own = members[layout.HP + name].to_numpy(), line[layout.HP + name].to_numpy()
        scale = plotting.covering(space.get(name), values)
        heights = scale.encode(values[dotted]).round(3)
        cloud = series(0, members["generation"][dotted], "cloud", y=heights)
        text = [wording.value(value) for value in own.tolist()]
        schedule = series(1, line["generation"], "steps", y=scale.encode(own), text=text)
        bounds = numbers([scale.encode(x) for x in space[name].extremes] if name in space else [])
        axis = {"bounds": bounds, **scale_axis(scale)}
        panels.append(panel(name, "Generation", "", [cloud, schedule], **axis))
    keys = [Key("Members", BLUE, "dots"), Key(f"{whose} schedule", RED)]
    return Chart(keys, panels, thinned=not dotted.all() or generations > _MOST_GENERATIONS)


def _lineage(members: pd.DataFrame, line: pd.DataFrame, whose: str) -> Chart:
    """As many of the last generations as can be told apart."""
    parents = grid(members, "parent")
    heights, living = untangle(parents), has_living_descendants(parents)
    start = max(0, len(parents) - max(2, _MOST_DOTS // parents.shape[1]))
    drawn = []
    for key, chosen in enumerate((~living, living)):
        index, member = np.nonzero(chosen[start + 1 :])
        index, gap = index + start + 1, np.full(len(index), np.nan)
        x = np.stack([index, index + 1, gap], axis=1)
        y = np.stack([heights[index - 1, parents[index, member]], heights[index, member], gap], 1)
        drawn.append(series(key, x.ravel(), "branches", y=y.ravel()))
    line = line.iloc[start:]
    path = heights[line["generation"] - 1, line["member"]]
    text = [f"member {member}" for member in line["member"]]
    drawn.append(series(2, line["generation"], y=path, text=text))
    title = f"The last {len(parents) - start} generations" if start else ""
    keys = [
        Key("Died out", GREY),
        Key("Has descendants at the end", BLUE),
        Key(f"{whose} line", RED),
    ]
    only = panel(title, "Generation", "Members, by descent", drawn, ticks=[], tickTexts=[])
    return Chart(keys, [only])


def _candidates(run: Run, line: pd.DataFrame) -> Chart:
    shown = line.iloc[evenly(len(line), _MOST_GENERATIONS)]
    candidates, goal = run.candidates.merge(shown[["generation", "member"]]), goal_of(run.config)
    keys, drawn, fit = [], [], []
    rows = evolved(candidates)
    if len(rows):
        [spread] = quartiles(rows, ["fitness"])
        keys, fit = _spread_keys("Evolved candidates"), _fit(spread)
        drawn = _spread(np.unique(rows["generation"]), spread)
    for name, colour, is_dots, values in candidate_lines(candidates, shown, goal == RETURN):
        drawn.append(series(len(keys), values.index, "dots" if is_dots else "line", y=values))
        keys.append(Key(name, colour, "dots" if is_dots else "solid"))
    only = panel("", "Generation", wording.sentence_case(spoken(goal)), drawn, fit=fit)
    return Chart(keys, [only], thinned=len(shown) < len(line))


def _injections(line: pd.DataFrame) -> Chart:
    counts, width = injection_counts(line)
    keys = [
        Key(f"{x.capitalize()} ({counts[x].sum():,.0f})", OUTCOMES[x], shade=1) for x in OUTCOMES
    ]
    drawn = [series(key, counts.index, "bars", y=counts[x]) for key, x in enumerate(OUTCOMES)]
    label = "Injections" if width == 1 else f"Injections per {width} generations"
    top = 1.05 * max(float(counts.sum(axis=1).max()), 1)
    return Chart(keys, [panel("", "Generation", label, drawn, range=[0, top])])
