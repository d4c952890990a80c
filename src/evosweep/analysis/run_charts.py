"""The charts of one run. Their size has a bound, however long the run or many its metrics."""

import numpy as np
import pandas as pd

from evosweep.analysis import plotting, wording
from evosweep.analysis.charts import Chart, Data, Key, evenly, numbers, panel, scale_axis, series
from evosweep.analysis.family_tree import has_living_descendants, untangle
from evosweep.analysis.goals import RETURN, goal_of, on_fitness, spoken
from evosweep.analysis.history import (
    anyone_inherits,
    champion_line,
    finite,
    grid,
    quartiles,
    search_space,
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
    injection_counts,
    learner_metrics,
    metric_name,
    task_metrics,
    whose_line,
)
from evosweep.record import layout
from evosweep.record.reader import Run

_MOST_GENERATIONS = 400  # in one panel
_MOST_METRIC_POINTS = 6000  # generations, in all the panels of a chart of metrics together
_FEWEST_GENERATIONS = 20  # however many metrics share those
_MOST_DOTS = 2000  # or branches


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
    mean, error = (finite(on_fitness(scores, name)) for name in ("mean", "stderr"))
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
    if len(rows := evolved(candidates)):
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
