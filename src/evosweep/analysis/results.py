"""Runs reduced to what a comparison needs, so that hundreds fit in memory."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evosweep.analysis.alignment import aligned
from evosweep.analysis.arms import arm_labels, environment_labels, natural_order
from evosweep.analysis.diagnostics import Flag, diagnose
from evosweep.analysis.goals import RETURN, goal_of, on_fitness
from evosweep.analysis.history import finite, grid, varying_hyperparameters
from evosweep.core.errors import InputError
from evosweep.record import layout
from evosweep.record.reader import Run, load_run


@dataclass(frozen=True, eq=False)
class Result:
    """One listed run. Only a `finished` one counts in statistics.

    Attributes:
        status: The run's own, or `missing`, `unreadable` or `duplicate`.
        score: The champion's mean of `goal` on unseen episodes. Higher is better.
        curves: `generation`, `env_steps`, the `value` of `goal` and the `return`, by measure:
            `evaluation` and `fitness`.
        schedule: The champion's hyperparameters by generation, without those that never varied.
        scoring_steps: How many of `env_steps` were taken in fitness episodes.
        goal: What `score` measures: `return`, a metric, or either with a leading `-`.
        metrics: The champion's mean of each metric, and of the `return`, on those episodes.
    """

    name: str
    status: str
    reason: str = ""
    arm: str = ""
    environment: str = ""
    config: Mapping[str, Any] = field(default_factory=dict)
    generations: int = 0
    env_steps: int = 0
    score: float = math.nan
    curves: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    schedule: pd.DataFrame = field(default_factory=pd.DataFrame)
    warnings: Sequence[Flag] = ()
    scoring_steps: int = 0
    goal: str = RETURN
    metrics: Mapping[str, float] = field(default_factory=dict)
    manifest: Mapping[str, Any] = field(default_factory=dict)

    @property
    def task_return(self) -> float:
        return self.metrics.get(RETURN, self.score)

    @property
    def training_steps(self) -> int:
        return self.env_steps - self.scoring_steps

    @property
    def seed(self) -> int:
        return self.config.get("seed", -1)

    @property
    def counts(self) -> bool:
        return self.status == "finished"


def load_results(paths: Sequence[Path], arms: Mapping[Path, str] | None) -> list[Result]:
    """Reads the runs and places each in an arm and an environment.

    Named arms keep the order in which they first appear. Automatic ones are sorted.
    """
    folders = list(dict.fromkeys(map(_absolute, paths)))
    top = Path(os.path.commonpath([folder.parent for folder in folders]))
    results = [_load(folder, folder.relative_to(top).as_posix()) for folder in folders]
    alike = aligned([r.config for r in results], [r.manifest for r in results])
    results = [replace(r, config=r.config and c) for r, c in zip(results, alike, strict=True)]

    readable = sorted((result for result in results if result.config), key=lambda r: r.name)
    configs = [result.config for result in readable]
    environments = dict(zip(readable, environment_labels(configs), strict=True))
    if arms is None:
        labels = dict(zip(readable, arm_labels(configs, list(environments.values())), strict=True))
        order = sorted({*labels.values(), ""}, key=natural_order)
    else:
        labels = dict(zip(results, _given_names(folders, arms), strict=True))
        order = list(dict.fromkeys(labels.values()))

    # A run that cannot be read has no config to say where it belongs.
    known = set(environments.values())
    default = known.pop() if len(known) == 1 else ""
    placed = [
        replace(result, arm=labels.get(result, ""), environment=environments.get(result, default))
        for result in results
    ]
    placed.sort(key=lambda r: (order.index(r.arm), r.environment, r.seed, r.name))
    return _mark_duplicates(placed)


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(Path(path).absolute()))  # a link keeps its own name


def _given_names(folders: Sequence[Path], arms: Mapping[Path, str]) -> list[str]:
    names = {_absolute(path): name for path, name in arms.items()}
    for folder in folders:
        if not names.get(folder):
            raise InputError(f"arms: {folder} has no arm.")
    return [names[folder] for folder in folders]


def _load(folder: Path, name: str) -> Result:
    if not (folder / layout.MANIFEST).is_file():
        return Result(name, "missing", "there is no run in this folder")
    try:
        result = _reduce(load_run(folder), name)
    except InputError as error:
        result = Result(name, "unreadable", str(error))
    return replace(result, reason=result.reason.replace(str(folder), name).rstrip("."))


def _reduce(run: Run, name: str) -> Result:
    result = Result(name, run.status, run.summary.get("reason") or "", config=run.config)
    result = replace(result, goal=goal_of(run.config), manifest=run.manifest)
    if result.counts:
        result = _with_score(result, run.summary["champion"])
    members = run.members
    if members.empty:
        if result.counts:
            raise InputError(f"{run.path} has finished, but it has no {layout.MEMBERS}.")
        return result

    progress = members[members["member"] == 0]
    curves = {"fitness": _curve(progress, *_of_fittest(members))}
    if not (scores := run.evaluations).empty:
        curves["evaluation"] = _curve(scores, on_fitness(scores, "mean"), scores["return_mean"])
    varying = {layout.HP + name: name for name in varying_hyperparameters(members)}
    return replace(
        result,
        generations=int(progress["generation"].iloc[-1]),
        env_steps=int(progress["env_steps"].iloc[-1]),
        scoring_steps=int(progress["scoring_steps"].iloc[-1]),
        curves={measure: curve for measure, curve in curves.items() if len(curve)},
        schedule=run.schedule().set_index("generation")[list(varying)].rename(columns=varying),
        warnings=diagnose(run),
    )


def _with_score(result: Result, champion: Mapping[str, Any]) -> Result:
    means = {**champion.get("metrics", {}), RETURN: champion["return_mean"]}
    score = float(finite(on_fitness(champion, "mean")))
    result = replace(result, score=score, metrics={k: float(finite(x)) for k, x in means.items()})
    for what, value in (("return", result.task_return), ("fitness", score)):
        if math.isnan(value):
            return replace(result, status="failed", reason=f"its champion's {what} is not finite")
    return result


def _of_fittest(members: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The fitness and the return of each generation's fittest member."""
    fitness = finite(grid(members, "fitness"))
    returns = finite(grid(members, RETURN)) if RETURN in members else fitness
    fittest = np.arange(len(fitness)), np.nan_to_num(fitness, nan=-np.inf).argmax(axis=1)
    return fitness[fittest], returns[fittest]


def _curve(rows: pd.DataFrame, values: Any, returns: Any) -> pd.DataFrame:
    columns = {"value": finite(values), RETURN: finite(returns)}
    curve = rows[["generation", "env_steps"]].assign(**columns)
    return curve.dropna(subset="value").reset_index(drop=True)


def _mark_duplicates(results: Sequence[Result]) -> list[Result]:
    """The same seed twice in an arm is one seed. The run that began last stands for it."""

    def place(result: Result) -> tuple[str, str, int]:
        return result.arm, result.environment, result.seed

    counted = (result for result in results if result.counts)
    by_age = sorted(counted, key=lambda result: result.manifest["attempts"][0]["started"])
    latest = {place(result): result for result in by_age}
    marked = []
    for result in results:
        if result.counts and latest[place(result)] is not result:
            reason = f"it repeats seed {result.seed} of {latest[place(result)].name}"
            result = replace(result, status="duplicate", reason=reason)
        marked.append(result)
    return marked
