"""Runs reduced to what a comparison needs, so that hundreds fit in memory."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evosweep.analysis.arms import aligned, arm_labels, environment_labels, natural_order
from evosweep.analysis.diagnostics import Flag, diagnose
from evosweep.analysis.history import finite, goal_of, varying_hyperparameters
from evosweep.core.errors import InputError, RunError
from evosweep.core.game import RATING
from evosweep.core.metrics import RETURN
from evosweep.record import layout
from evosweep.record.reader import Run, load_run
from evosweep.record.standings import fittest_rows


@dataclass(frozen=True, eq=False)
class Result:
    """One listed run. Only a `finished` one counts in statistics.

    Attributes:
        status: The run's own, or `missing`, `unreadable` or `duplicate`.
        score: The champion's mean of `goal` on unseen episodes. Higher is better.
        curves: `generation`, `env_steps`, `seconds`, the `value` of `goal` and the `return`, by
            measure: `evaluation` and `fitness`.
        schedule: The champion's hyperparameters by generation, without those that never varied.
        scoring_steps: How many of `env_steps` were taken in fitness episodes.
        goal: What `score` measures: `return`, a metric, or either with a leading `-`.
        metrics: The champion's mean of each metric, and of the `return`, on those episodes.
        seconds: That its generations took, or NaN if they were not recorded.
        scored_policies: How many policies of each member played a generation's scoring episodes.
        scoring_episodes: How many of those were played in the whole run.
        matches: Where leagues are compared, the champion's return against each other one, by
            name. Its score and metrics are then those of these games.
        unplayed: Why there are none, though there should be.
        original: The name of the run that a `duplicate` repeats.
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
    seconds: float = math.nan
    scored_policies: int = 1
    scoring_episodes: int = 0
    original: str = ""
    folder: Path = Path()
    matches: Mapping[str, float] = field(default_factory=dict)
    unplayed: str = ""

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


Play = Callable[[tuple[Path, ...]], Mapping[tuple[int, int], Mapping[str, float]]]
"""For each of these runs' champions and each other, by their places: its return and metrics."""


def load_results(
    paths: Sequence[Path], arms: Mapping[Path, str] | None, play: Play | None = None
) -> list[Result]:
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
    results = _mark_duplicates(placed)
    played: dict[Result, Result] = {}
    for environment in {r.environment for r in results if r.config.get("fitness") == RATING}:
        rivals = [r for r in results if r.counts and r.environment == environment]
        if play and len(rivals) > 1:
            played |= zip(rivals, _against_each_other(rivals, play), strict=True)
    return [played.get(result, result) for result in results]


def _against_each_other(rivals: Sequence[Result], play: Play) -> list[Result]:
    try:
        table = pd.DataFrame.from_dict(dict(play(tuple(r.folder for r in rivals))), orient="index")
    except (InputError, RunError) as error:
        return [replace(result, unplayed=str(error)) for result in rivals]

    def scored(place: int, result: Result) -> Result:
        own: Any = table.loc[place]
        matches = {rivals[other].name: x for other, x in own[RETURN].items()}
        means = own.mean(skipna=False).to_dict()
        return replace(result, goal=RETURN, score=means[RETURN], metrics=means, matches=matches)

    return [scored(*each) for each in enumerate(rivals)]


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
    reason = result.reason.replace(str(folder), name).rstrip(".")
    return replace(result, reason=reason, folder=folder)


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

    progress = members.drop_duplicates("generation")
    elapsed = _seconds_so_far(run)
    fitness, returns = _of_fittest(members)
    is_rated = run.config["fitness"] == RATING
    curves = {"fitness": _curve(progress, elapsed, returns if is_rated else fitness, returns)}
    scores = run.evaluations
    if not scores.empty:
        means = scores["fitness_mean"], scores["return_mean"]
        curves["evaluation"] = _curve(scores, elapsed, *means)
    varying = {layout.HP + name: name for name in varying_hyperparameters(members)}
    generations, policies = int(progress["generation"].iloc[-1]), _scored_policies(members)
    return replace(
        result,
        generations=generations,
        seconds=float(elapsed.get(generations, math.nan)),
        scored_policies=policies,
        scoring_episodes=policies * int(members["episodes"].sum()),
        env_steps=int(progress["env_steps"].iloc[-1]),
        scoring_steps=int(progress["scoring_steps"].iloc[-1]),
        curves={measure: curve for measure, curve in curves.items() if len(curve)},
        schedule=run.schedule().set_index("generation")[list(varying)].rename(columns=varying),
        warnings=diagnose(run),
    )


def _with_score(result: Result, champion: Mapping[str, Any]) -> Result:
    means = {**champion["metrics"], RETURN: champion["return_mean"]}
    score = float(finite(champion["fitness_mean"]))
    result = replace(result, score=score, metrics={k: float(finite(x)) for k, x in means.items()})
    for what, value in (("return", result.task_return), ("fitness", score)):
        if math.isnan(value):
            return replace(result, status="failed", reason=f"its champion's {what} is not finite")
    return result


def _of_fittest(members: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The fitness and the return of each generation's fittest member."""
    fittest = fittest_rows(members)
    return finite(fittest["fitness"]), finite(fittest[RETURN])


def _seconds_so_far(run: Run) -> pd.Series:
    """By generation. Compiling is left out, since it falls on whichever run comes first.

    It is part of an attempt's first generation, which so counts for no longer than the next.
    """
    if run.timings.empty:
        return pd.Series(dtype=float)
    seconds = run.timings.set_index("generation")["seconds"]
    firsts = [attempt["resumed_from"] + 1 for attempt in run.manifest["attempts"]]
    others = seconds.mask(seconds.index.isin(firsts)).bfill().ffill()
    return seconds.clip(upper=others).cumsum()


def _scored_policies(members: pd.DataFrame) -> int:
    """A learner may have a second policy, as ERL's agent is, which plays all episodes as well.

    The table has only the fitter one's episodes, but counts the steps of both. So the second shows
    as further steps, at least one for each episode.
    """
    steps = np.diff(members.drop_duplicates("generation")["scoring_steps"], prepend=0)[-1]
    last = members[members["generation"] == members["generation"].iloc[-1]]
    episodes, lengths = (finite(last[name]) for name in ("episodes", "episode_length"))
    return 2 if steps > episodes @ (lengths + 0.5) else 1


def _curve(rows: pd.DataFrame, elapsed: pd.Series, values: Any, returns: Any) -> pd.DataFrame:
    seconds = finite(rows["generation"].map(elapsed))
    columns = {"seconds": seconds, "value": finite(values), RETURN: finite(returns)}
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
        if result.counts and (original := latest[place(result)]) is not result:
            reason = f"it repeats seed {result.seed} of {original.name}"
            result = replace(result, status="duplicate", reason=reason, original=original.name)
        marked.append(result)
    return marked
