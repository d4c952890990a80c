"""The numbers that every tracker gets for each generation, computed from the record.

They are statistics over the members, and histograms on bins that never move during a run.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeVar

import numpy as np
import pandas as pd

from evosweep.core.plan import COOLED
from evosweep.core.space import Dimension, Interval, dimension, is_label
from evosweep.record import layout
from evosweep.record.reader import Run
from evosweep.trackers.tracker import (
    BY_ENV_STEPS,
    ENV_STEPS,
    GENERATION,
    Distribution,
    Generation,
    Histogram,
    key,
)

BINS = 20

_MOST_BINS = 512  # that W&B takes
_Values = TypeVar("_Values", pd.Series, pd.DataFrame)
_SCORES = ["fitness", "episode_length"]


def last_settled(run: Run) -> int:
    """The last generation that a resumed run will not redo, or a failed run's very last."""
    if run.summary["status"] == "failed" and not run.members.empty:
        return int(run.members["generation"].max())
    return int(run.summary["generations"])


def searched(run: Run) -> list[str]:
    """The `hp.` columns that a scheduler sets. The others are constants of the config."""
    named = {*(run.config.get("space") or ()), *(run.config["scheduler"].get("schedule") or ())}
    named |= {COOLED} if run.config["cooldown"] else set()  # from the start, before it varies
    return [
        column
        for column in run.members.columns
        if column.startswith(layout.HP)
        and (column.removeprefix(layout.HP) in named or run.members[column].nunique() > 1)
    ]


def task_scores(table: pd.DataFrame) -> list[str]:
    """The columns of what the task itself reports of the scoring episodes."""
    return [x for x in table.columns if x == "return" or x.startswith(layout.METRIC)]


def generations_after(run: Run, held: int) -> list[Generation]:
    """The settled generations beyond `held`. None of them depends on what `held` is."""
    last = last_settled(run)
    if last <= held:
        return []
    members, candidates, evaluations, timings = (
        _rows(table, held, last)
        for table in (run.members, run.candidates, run.evaluations, run.timings)
    )
    labels = [column for column in searched(run) if is_label(run.members[column].iloc[0])]
    hyperparameters = [column for column in searched(run) if column not in labels]
    metrics = _metrics(members, hyperparameters, candidates, evaluations, timings)
    metrics = pd.concat([metrics, *(_shares(members[column]) for column in labels)], axis="columns")

    binned = _histograms(run, held, last, hyperparameters)
    names = list(metrics.columns)
    ended = timings["ended"].to_dict() if len(timings) else {}
    env_steps = members["env_steps"].groupby(level=0).last().to_dict()
    return [
        Generation(
            number=number,
            env_steps=env_steps[number],
            ended=ended.get(number, 0.0),
            metrics={GENERATION: number, ENV_STEPS: env_steps[number]}
            | {name: value for name, value in zip(names, row, strict=True) if math.isfinite(value)},
            histograms=binned[number],
        )
        for number, row in zip(metrics.index.tolist(), metrics.to_numpy().tolist(), strict=True)
    ]


def distributions(run: Run) -> dict[str, Distribution]:
    """Of the fitness, each searched hyperparameter and the candidates' scores, by their keys."""
    if run.members.empty:
        return {}
    members, line = run.members.set_index("generation"), run.schedule().set_index("generation")
    whose = "champion" if run.summary["status"] == "finished" else "leader"
    found = {}
    for column in [*searched(run), "fitness"]:
        values, own = members[column], line[column].rename(whose)
        if not is_label(values.iloc[0]):
            values, own = _finite(values), _finite(own)
        found[_key(column)] = Distribution(values, _dimension(run, column), own)
    for column in _SCORES if len(run.candidates) else ():
        values = run.candidates.set_index("generation")[column]
        found[f"candidates/{column}"] = Distribution(_finite(values))
    return found


def _metrics(
    members: pd.DataFrame,
    hyperparameters: list[str],
    candidates: pd.DataFrame,
    evaluations: pd.DataFrame,
    timings: pd.DataFrame,
) -> pd.DataFrame:
    """One row per generation, with NaN where there is nothing to log."""
    prefixes = layout.TRAIN, layout.LEVEL, layout.VIOLATION
    others = [column for column in members.columns if column.startswith(prefixes)]
    diverged = _finite(members["fitness"]).isna().groupby(level=0).sum()
    columns = [*_SCORES, *task_scores(members), *others, *hyperparameters]
    parts = [
        _statistics(members[columns].rename(columns=_key)),
        diverged.to_frame("fitness/diverged"),
        members.groupby(level=0).size().to_frame("members"),
        members[["training_steps", "scoring_steps"]].groupby(level=0).last(),
    ]
    if len(candidates):
        parts.append(
            _statistics(candidates[[*_SCORES, *task_scores(candidates)]]).add_prefix("candidates/")
        )
        for origin, rows in candidates.groupby("origin"):
            parts.append(_means(rows[["fitness"]]).set_axis([f"candidates/{origin}/mean"], axis=1))
    if len(evaluations):
        parts.append(evaluations.drop(columns="env_steps").rename(columns=_key).add_prefix("eval/"))
    if len(timings):
        parts.append(timings["seconds"].to_frame("time/seconds"))
    metrics = pd.concat(parts, axis="columns").reindex(diverged.index).astype(float)
    return metrics.assign(
        **{copy: metrics.get(name, np.nan) for copy, name in BY_ENV_STEPS.items()}
    )


def _shares(labels: pd.Series) -> pd.DataFrame:
    """A text has no statistics, so each that occurs gets the share of members that have it."""
    shares = labels.groupby(level=0).value_counts(normalize=True).unstack()
    return shares.rename(columns=lambda label: _key(f"{labels.name}/{label}"))


def _statistics(table: pd.DataFrame) -> pd.DataFrame:
    groups = _finite(table).groupby(level=0)
    statistics = {
        "min": groups.min(),
        "q25": groups.quantile(0.25),
        "median": groups.median(),
        "mean": _means(table),
        "q75": groups.quantile(0.75),
        "max": groups.max(),
    }
    columns = [values.add_suffix(f"/{name}") for name, values in statistics.items()]
    return pd.concat(columns, axis="columns")


def _means(table: pd.DataFrame) -> pd.DataFrame:
    """Sums in order. The last bit of pandas' `mean` depends on where in the table a group lies."""
    groups = _finite(table).groupby(level=0)
    return groups.cumsum().groupby(level=0).last() / groups.count()


def _histograms(
    run: Run, held: int, last: int, hyperparameters: list[str]
) -> dict[int, dict[str, Histogram]]:
    members, candidates = _rows(run.members, 0, last), _rows(run.candidates, 0, last)
    # Annealing takes a hyperparameter out of its dimension.
    annealed = [layout.HP + name for name in run.config["anneal"]]
    quantities = [
        (_key(column), members[column], None if column in annealed else _dimension(run, column))
        for column in ["fitness", *hyperparameters]
    ]
    if len(candidates):
        quantities += [(f"candidates/{column}", candidates[column], None) for column in _SCORES]
    cooled = _key(layout.HP + COOLED) if run.config["cooldown"] else None
    binned: dict[int, dict[str, Histogram]] = defaultdict(dict)
    for name, values, bounds in quantities:
        for number, histogram in histograms(_finite(values), bounds, held, name == cooled):
            binned[number][f"histograms/{name}"] = histogram
    return binned


def histograms(
    values: pd.Series, dimension: Dimension | None = None, after: int = 0, from_zero: bool = False
) -> Iterator[tuple[int, Histogram]]:
    """Bins values that are indexed by generation, for each beyond `after` that has any but NaN."""
    values = values.dropna()
    if values.empty:
        return
    edges = _open_edges(values) if dimension is None else _edges_of(dimension)
    if from_zero and dimension and edges[0] > 0:  # one more bin, for all that is below its range
        edges = np.insert(edges, 0, 0)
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


def _dimension(run: Run, column: str) -> Dimension | None:
    space = {layout.HP + name: fields for name, fields in (run.config.get("space") or {}).items()}
    return dimension(space[column]) if space.get(column) else None


def _rows(table: pd.DataFrame, after: int, last: int) -> pd.DataFrame:
    if table.empty:
        return table
    return table[table["generation"].between(after + 1, last)].set_index("generation")


def _finite(values: _Values) -> _Values:
    return values.astype(float).where(np.isfinite)


def _key(column: str) -> str:
    """Both trackers group their charts by what comes before a slash."""
    return key(column.replace(".", "/", 1))
