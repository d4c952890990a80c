"""The charts of one run: its fitness, hyperparameters and metrics, and its family tree."""

import itertools
import math
import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd

from evosweep.analysis import wording
from evosweep.analysis.charts import (
    BLUE,
    GREEN,
    GREY,
    INK,
    RED,
    SKY,
    Chart,
    Key,
    Panel,
    Series,
    evenly,
    on_scale,
)
from evosweep.analysis.history import (
    anyone_inherits,
    champion_line,
    finite,
    goal_of,
    quartiles,
    search_space,
    spoken,
    varying_hyperparameters,
    within_reach,
)
from evosweep.analysis.plotting import Figure, draw
from evosweep.core.game import RATING
from evosweep.core.metrics import RETURN, as_key
from evosweep.record import layout
from evosweep.record.front import competing, entries_of
from evosweep.record.layout import METRIC
from evosweep.record.ratings import ratings
from evosweep.record.reader import Run, scored_champion, since_fork
from evosweep.record.scales import covering

MOST_METRICS = 12  # that a report shows at once

ABSENT = -2  # in a table of parents: the generation has no such member

_OUTCOMES = {"elite": GREEN, "selected": SKY, "discarded": GREY}
_INJECTIONS = f"{layout.TRAIN}injections_"
_AGENT_RETURN = f"{layout.TRAIN}agent_return"
_COUNTERS = ("env_steps", ".episodes", ".updates")
_MOST_PAIRS = 6
_MOST_BARS = 50
_MOST_LABELS = 12
_CLOSE_UP = 40  # generations

# These bound a chart's size, however long the run or many its metrics.
_FULL_PANELS = 15  # more metrics than this share the generations of so many
_FEWEST_GENERATIONS = 20  # however many metrics share those
_DOTS_PER_GENERATION = 5  # or branches


def run_figures(run: Run) -> Iterator[tuple[str, Figure]]:
    """Those of a report. They have every generation, and the metrics that a page shows at first."""
    for name, chart in run_charts(run).items():
        yield (
            name,
            draw(chart._replace(panels=chart.panels[: MOST_METRICS if chart.views else None])),
        )


def run_charts(run: Run, most: int = sys.maxsize) -> dict[str, Chart]:
    """Those that apply, by name. A panel has at most so many generations, evenly spaced."""
    members = run.members
    if members.empty:
        return {}
    line, whose = champion_line(run), "Champion's" if scored_champion(run) else "Leader's"
    charts = {"fitness": _fitness(run, line, whose, most)}
    if scored := _task_metrics(run):
        charts["metrics"] = _with_limits(run, _metrics(members, line, scored, whose, most))
    if len(front := run.pareto()):
        charts["pareto"] = _pareto(run, front, most)
    if run.config["curriculum"]:
        charts["curriculum"] = _curriculum(run, line, whose, most)
    if anyone_inherits(members):
        charts["lineage"] = _lineage(members, line, whose, most)
    if varying_hyperparameters(members):
        charts["hyperparameters"] = _hyperparameters(run, line, whose, most)
    if not run.candidates.empty:
        charts["candidates"] = _candidates(run, line, most)
    if f"{_INJECTIONS}elite" in members:
        charts["injections"] = _injections(line)
    if trained := _learner_metrics(members):
        charts["training"] = _metrics(members, line, trained, whose, most)
    forks = [fork["generation"] + 0.5 for fork in run.manifest["forks"]]

    def marked(panel: Panel) -> Panel:
        return panel._replace(marks=forks) if panel.x_title == "Generation" else panel

    return {name: x._replace(panels=list(map(marked, x.panels))) for name, x in charts.items()}


# Fitness and metrics


def _fitness(run: Run, line: pd.DataFrame, whose: str, most: int) -> Chart:
    chart, goal = _population(run.members, line, ["fitness"], whose, most), run.config["fitness"]
    keys, [panel] = chart.keys, chart.panels
    panel = panel._replace(
        title="", y_title="Fitness" if goal == RETURN else f"Fitness: {spoken(goal)}"
    )
    if line["env_steps"].any():
        rows = run.members.drop_duplicates("generation")
        generations, steps = (rows[name].to_numpy() for name in ("generation", "env_steps"))
        panel = panel._replace(steps=(generations, steps))
    if goal == RATING and len(games := since_fork(run, run.games)):
        best = ratings(games).drop(0).groupby("generation").max()
        best = best.iloc[evenly(len(best), most)]
        hindsight = Series(len(keys), best.index.to_numpy(), best.to_numpy(), style="dots")
        keys = [*keys, Key("Best, by all of the run's games", INK, "dots")]
        panel = panel._replace(series=[*panel.series, hindsight])
    elif not run.evaluations.empty and goal != RATING:
        scores = run.evaluations.iloc[evenly(len(run.evaluations), most)]
        mean, error = (finite(scores[f"fitness_{name}"]) for name in ("mean", "stderr"))
        dots = Series(len(keys), scores["generation"], mean, mean - error, mean + error, "dots")
        keys = [*keys, Key("Unseen episodes", INK, "dots")]
        panel = panel._replace(series=[*panel.series, dots])
    return chart._replace(keys=keys, panels=[panel])


def _with_limits(run: Run, chart: Chart) -> Chart:
    """Each constraint is a dotted line in its metric's panel."""
    panels = []
    for panel in chart.panels:
        limit = run.config["constraints"].get(as_key(panel.title), {})
        bounds = [bound for bound in limit.values() if bound is not None]
        panels.append(panel._replace(bounds=bounds, fit=[*panel.fit, *bounds]))
    return chart._replace(panels=panels)


def _pareto(run: Run, front: pd.DataFrame, most: int) -> Chart:
    """A panel for each pair of the metrics that compete."""
    signs = competing(run.config, run.members.columns)
    others = since_fork(run, run.members)
    others = others.iloc[evenly(len(others), _DOTS_PER_GENERATION * most)]
    titles = {
        column: column.removeprefix(METRIC) + " (less is better)" * (sign < 0)
        for column, sign in signs.items()
    }
    panels = []
    for x, y in itertools.islice(itertools.combinations(signs, 2), _MOST_PAIRS):
        shown = front.sort_values(x)
        places = zip(shown[y], entries_of(shown), strict=True)
        text = [f"{wording.number(height)}, {entry.folder}" for height, entry in places]
        dots = Series(1, shown[x], shown[y], style="dots", text=text, name=titles[y])
        cloud = Series(0, others[x], others[y], style="cloud")
        panels.append(Panel("", titles[x], titles[y], [cloud, dots]))
    return Chart([Key("Members", BLUE, "dots"), Key("Undominated", RED, "dots")], panels)


def _curriculum(run: Run, line: pd.DataFrame, whose: str, most: int) -> Chart:
    names = list(run.config["curriculum"])
    chart = _population(run.members, line, [layout.LEVEL + name for name in names], whose, most)
    ticks = np.linspace(0, 1, 5), ["easy", "0.25", "0.5", "0.75", "hard"]
    panels = [
        panel._replace(title=name, y_title="Level", range=(-0.05, 1.05), ticks=ticks)
        for name, panel in zip(names, chart.panels, strict=True)
    ]
    return chart._replace(panels=panels)


def _task_metrics(run: Run) -> list[str]:
    """Their columns, led by the return's where that is not the fitness."""
    columns = [column for column in run.members.columns if column.startswith(METRIC)]
    if run.config["fitness"] != RETURN:
        columns.insert(0, RETURN)
    return _measured(run.members, columns)


def _learner_metrics(members: pd.DataFrame) -> list[str]:
    columns = [column for column in members.columns if column.startswith(layout.TRAIN)]
    shown = [x for x in columns if not x.startswith(_INJECTIONS) and not x.endswith(_COUNTERS)]
    return _measured(members, shown)


def _measured(members: pd.DataFrame, columns: list[str]) -> list[str]:
    return [column for column in columns if np.isfinite(finite(members[column])).any()]


def _metrics(
    members: pd.DataFrame, line: pd.DataFrame, columns: list[str], whose: str, most: int
) -> Chart:
    share = max(_FULL_PANELS * most // len(columns), _FEWEST_GENERATIONS)
    chart = _population(members, line, columns, whose, min(share, most))
    chart = chart._replace(columns=2 if len(columns) == 4 else 3)
    if len(columns) <= MOST_METRICS:
        return chart
    first = f"the first {MOST_METRICS} of {len(columns)}", range(MOST_METRICS)
    each = [(panel.title, [index]) for index, panel in enumerate(chart.panels)]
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
        drawn.append(Series(len(keys), line["generation"], line[column]))
        name = column.removeprefix(layout.TRAIN).removeprefix(METRIC)
        panels.append(Panel(name, "Generation", "", drawn, fit=_fit(spread)))
    own = Key("The only member", BLUE) if alone else Key(f"{whose} line", RED)
    return Chart([*keys, own], panels, thinned=len(shown) < len(generations))


def _spread_keys(everyone: str) -> list[Key]:
    return [
        Key(everyone, BLUE, shade=0.13),
        Key("Middle half", BLUE, shade=0.28),
        Key("Median", BLUE),
    ]


def _spread(x: np.ndarray, spread: np.ndarray) -> list[Series]:
    least, lower, median, upper, most = spread
    bands = [Series(0, x, low=least, high=most), Series(1, x, low=lower, high=upper)]
    return [*bands, Series(2, x, median)]


def _fit(spread: np.ndarray) -> list[float]:
    """Values that the y axis makes room for, beside the lines."""
    least, most = within_reach(spread)
    return [np.fmin.reduce(least), np.fmax.reduce(most)]


# The search


def _hyperparameters(run: Run, line: pd.DataFrame, whose: str, most: int) -> Chart:
    members, space = run.members, search_space(run.config)
    generations = members["generation"].nunique()
    dotted = members["generation"].isin(evenly(generations, _with_all_members(most, members)) + 1)
    line = line.iloc[evenly(len(line), most)]
    panels = []
    for name in varying_hyperparameters(members):
        # Before a fork, a limit such as `max_kl` may have had no value.
        values, own = members[layout.HP + name].dropna(), line[layout.HP + name].dropna()
        scale, shown = covering(space.get(name), values.to_numpy()), values[dotted]
        heights = scale.encode(shown.to_numpy()).round(3)
        cloud = Series(0, members["generation"][shown.index], heights, style="cloud")
        text = [wording.value(value) for value in own.tolist()]
        heights = scale.encode(own.to_numpy())
        schedule = Series(1, line["generation"][own.index], heights, style="steps", text=text)
        bounds = [float(scale.encode(x)) for x in space[name].extremes] if name in space else []
        panels.append(on_scale(name, scale, [cloud, schedule])._replace(bounds=bounds))
    keys = [Key("Members", BLUE, "dots"), Key(f"{whose} schedule", RED)]
    return Chart(keys, panels, thinned=not dotted.all() or generations > most)


def _with_all_members(most: int, members: pd.DataFrame) -> int:
    """For how many generations there is room to draw each member."""
    return max(2, _DOTS_PER_GENERATION * most * members["generation"].nunique() // len(members))


def _lineage(members: pd.DataFrame, line: pd.DataFrame, whose: str, most: int) -> Chart:
    """As many of the last generations as there is room for and, if those are many, a close-up."""
    table = members.assign(diverged=np.isnan(finite(members["fitness"])))
    table = table.set_index(["generation", "member"])
    everyone = range(members["member"].max() + 1)
    parents, diverged = (
        table[name].unstack(fill_value=gap).reindex(columns=everyone, fill_value=gap).to_numpy()
        for name, gap in (("parent", ABSENT), ("diverged", False))
    )
    shown = min(len(parents), _with_all_members(most, members))
    ends_alone = (parents[-1] != ABSENT).sum() == 1
    lengths = [shown, _CLOSE_UP] if shown > 2 * _CLOSE_UP and not ends_alone else [shown]
    keys = [
        Key("Died out", GREY),
        Key("Has descendants at the end", BLUE),
        Key(f"{whose} line", RED),
    ]
    if diverged.any():
        keys.append(Key("Diverged", INK, "crosses"))
    panels = [_family_tree(parents, diverged, line, n) for n in lengths]
    return Chart(keys, panels, columns=1)


def _family_tree(parents: np.ndarray, diverged: np.ndarray, line: pd.DataFrame, last: int) -> Panel:
    """Of so many last generations. `line` has the rows of the champion's ancestors."""
    heights, living = untangle(parents), has_living_descendants(parents)
    start, drawn = len(parents) - last, []
    for key, chosen in enumerate((~living, living)):
        index, member = np.nonzero((chosen & (parents >= 0))[start + 1 :])
        index, gap = index + start + 1, np.full(len(index), np.nan)
        x = np.stack([index, index + 1, gap], axis=1)
        y = np.stack([heights[index - 1, parents[index, member]], heights[index, member], gap], 1)
        drawn.append(Series(key, x.ravel(), y.ravel(), style="branches"))

    line = line[line["generation"] > start]
    x, ids = line["generation"].to_numpy(), line["member"].to_numpy()
    y = heights[x - 1, ids]
    drawn.append(Series(2, x, y, text=[f"member {member}" for member in ids]))
    moves = np.flatnonzero(np.diff(ids, prepend=-1))
    labels = [(x[i], y[i], str(ids[i])) for i in moves if len(moves) <= _MOST_LABELS]

    index, member = np.nonzero(diverged[start:])
    if len(index):
        drawn.append(Series(3, index + start + 1, heights[index + start, member], style="crosses"))
    title = f"The last {last} generations" if start else ""
    return Panel(title, "Generation", "Members, by descent", drawn, ticks=([], []), labels=labels)


def untangle(parents: np.ndarray) -> np.ndarray:
    """Each member's height in each generation: siblings together, in the order of their parents."""
    heights, places = np.empty_like(parents), np.arange(parents.shape[1])
    before = places
    for row, own in zip(parents, heights, strict=True):
        # New weights come after all heirs, and those who are absent last.
        own[np.argsort(np.where(row < 0, len(row) - row, before[row]), kind="stable")] = places
        before = own
    return heights


def has_living_descendants(parents: np.ndarray) -> np.ndarray:
    """Whether each member of each generation is an ancestor of one in the last, or in the last."""
    living = np.zeros(parents.shape, dtype=bool)
    living[-1] = parents[-1] != ABSENT
    for generation in range(len(parents) - 1, 0, -1):
        heirs = living[generation] & (parents[generation] >= 0)
        living[generation - 1, parents[generation, heirs]] = True
    return living


# Evolvers and hybrids


def _candidates(run: Run, line: pd.DataFrame, most: int) -> Chart:
    shown = line.iloc[evenly(len(line), most)]
    candidates, goal = run.candidates.merge(shown[["generation", "member"]]), goal_of(run.config)
    keys, drawn, fit = [], [], []
    evolved = candidates[candidates["origin"].isin(["sampled", "elite"])]
    if len(evolved):
        [spread] = quartiles(evolved, ["fitness"])
        keys, fit = _spread_keys("Evolved candidates"), _fit(spread)
        drawn = _spread(np.unique(evolved["generation"]), spread)
    # CEM-RL has no standing agent: its column is the mean of the updated candidates.
    if goal == RETURN and _AGENT_RETURN in line and not (candidates["origin"] == "updated").any():
        drawn.append(Series(len(keys), shown["generation"], shown[_AGENT_RETURN]))
        keys.append(Key("Agent", RED))
    for origin, colour, is_dots in (("updated", RED, False), ("injected", GREEN, True)):
        chosen = candidates[candidates["origin"] == origin]
        if len(chosen):
            y = pd.Series(finite(chosen["fitness"]), chosen["generation"]).groupby(level=0).median()
            drawn.append(Series(len(keys), y.index, y, style="dots" if is_dots else "line"))
            name = f"{origin.capitalize()} candidates, median"
            keys.append(Key(name, colour, "dots" if is_dots else "solid"))
    panel = Panel("", "Generation", wording.sentence_case(spoken(goal)), drawn, fit=fit)
    return Chart(keys, [panel], thinned=len(shown) < len(line))


def _injections(line: pd.DataFrame) -> Chart:
    """A bar for each stretch of generations."""
    width = math.ceil(len(line) / _MOST_BARS)
    middles = line.index // width * width + (width + 1) / 2
    counts = line[[_INJECTIONS + outcome for outcome in _OUTCOMES]].groupby(middles).sum()
    keys, drawn = [], []
    for index, (outcome, colour) in enumerate(_OUTCOMES.items()):
        heights = counts[_INJECTIONS + outcome]
        keys.append(Key(f"{outcome.capitalize()} ({heights.sum():,.0f})", colour, shade=1))
        drawn.append(Series(index, counts.index, heights, style="bars"))
    label = "Injections" if width == 1 else f"Injections per {width} generations"
    top = 1.05 * max(float(counts.sum(axis=1).max()), 1)
    return Chart(keys, [Panel("", "Generation", label, drawn, range=(0, top))])
