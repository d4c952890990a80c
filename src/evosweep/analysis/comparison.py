"""Arms side by side. The unit of every estimate is the seed, never the member."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from evosweep.analysis import statistics
from evosweep.analysis.charts import evenly
from evosweep.analysis.history import spoken
from evosweep.analysis.results import Result
from evosweep.analysis.statistics import Estimate
from evosweep.analysis.wording import decimals_for
from evosweep.core.metrics import RETURN

_CURVE_POINTS = 200
_PROFILE_POINTS = 101
_FEWEST_FOR_IQM = 4  # scores: of fewer, the interquartile mean drops none


@dataclass(frozen=True, eq=False)
class Row:
    """One arm in one environment, or over all of them.

    Attributes:
        samples: The scores of the runs that count, per environment.
        returns: Their returns likewise, which are the scores unless the fitness is a metric.
    """

    arm: str
    environment: str
    results: Sequence[Result]
    samples: statistics.Samples
    returns: statistics.Samples

    @property
    def counted(self) -> list[Result]:
        return [result for result in self.results if result.counts]

    @property
    def env_steps(self) -> int | None:
        """The mean over the runs that count, as are the costs below."""
        return _mean_count([result.env_steps for result in self.counted])

    @property
    def training_steps(self) -> int | None:
        return _mean_count([result.training_steps for result in self.counted])

    @property
    def scoring_steps(self) -> int | None:
        return _mean_count([result.scoring_steps for result in self.counted])

    @property
    def scoring_episodes(self) -> int | None:
        return _mean_count([result.scoring_episodes for result in self.counted])

    @property
    def seconds(self) -> float:
        return float(np.mean([result.seconds for result in self.counted] or math.nan))

    @property
    def has_iqm(self) -> bool:
        """Whether the interquartile mean says anything that the mean does not."""
        return sum(map(len, self.samples)) >= _FEWEST_FOR_IQM

    @cached_property
    def mean(self) -> Estimate:
        return statistics.mean(self.samples)

    @cached_property
    def iqm(self) -> Estimate:
        return statistics.interquartile_mean(self.samples)

    @property
    def shown_iqm(self) -> Estimate:
        return self.iqm if self.has_iqm else Estimate()

    @cached_property
    def return_mean(self) -> Estimate:
        return self.mean if self.goal == RETURN else statistics.mean(self.returns)

    @cached_property
    def return_iqm(self) -> Estimate:
        return self.iqm if self.goal == RETURN else statistics.interquartile_mean(self.returns)

    @property
    def goal(self) -> str:
        return _goal(self.results)

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The champions' mean of each metric. Those of different environments are not averaged."""
        runs = self.counted if len(self.samples) == 1 else []
        names = dict.fromkeys(name for run in runs for name in run.metrics if name != RETURN)
        return {
            name: float(np.mean([run.metrics.get(name, math.nan) for run in runs]))
            for name in names
        }


class PairwiseTest(NamedTuple):
    """The probability that a seed of one arm beats a seed of another.

    Attributes:
        p_value: Of this pair on its own.
        p_adjusted: Allowing for every other pair in the report. Claims rest on this one.
    """

    row: Row
    other: Row
    probability: Estimate
    p_value: float
    p_adjusted: float

    @property
    def seeds_needed(self) -> float:
        """For each arm and environment, to show a difference of this size in a new study."""
        return statistics.seeds_needed(self.probability.value, len(self.row.samples))


@dataclass(frozen=True, eq=False)
class Contest:
    """The arms of one environment, or their normalized scores over all environments.

    Attributes:
        family: Each pair's p-value in the one test of all the report's pairs.
    """

    environment: str
    rows: Sequence[Row]
    family: Mapping[frozenset[Row], float] = field(default_factory=dict)

    @property
    def results(self) -> list[Result]:
        return [result for row in self.rows for result in row.results]

    @cached_property
    def scores(self) -> np.ndarray:
        return np.concatenate([sample for row in self.rows for sample in row.samples])

    @cached_property
    def decimals(self) -> int:
        return decimals_for(self.scores)

    @cached_property
    def returns(self) -> np.ndarray:
        return np.concatenate([sample for row in self.rows for sample in row.returns])

    @cached_property
    def return_decimals(self) -> int:
        return decimals_for(self.returns)

    @property
    def goal(self) -> str:
        return _goal(self.results)

    @property
    def unit(self) -> str:
        """What the scores measure, in words."""
        return spoken(self.goal)

    @cached_property
    def matches(self) -> pd.DataFrame | None:
        """Of leagues: the mean return of each arm's champions against each arm's."""
        arms = {run.name: run.arm for run in self.results}
        rows = [(run.arm, arms[x], y) for run in self.results for x, y in run.matches.items()]
        if not rows:
            return None
        order, table = [row.arm for row in self.ranking], pd.DataFrame(rows)
        return table.pivot_table(2, 0, 1).reindex(index=order, columns=order)

    @cached_property
    def profiles(self) -> dict[str, pd.DataFrame]:
        """Of normalized scores: the share of each arm's runs that reach each threshold."""
        thresholds = np.linspace(0, 1, _PROFILE_POINTS)
        bands = {row.arm: statistics.profile(row.samples, thresholds) for row in self.ranking}
        return {
            arm: pd.DataFrame({"threshold": thresholds, "share": share, "low": low, "high": high})
            for arm, (share, low, high) in bands.items()
        }

    @cached_property
    def ranking(self) -> list[Row]:
        """The rows that have a score, from the highest mean."""
        return sorted((row for row in self.rows if row.counted), key=lambda row: -row.mean.value)

    @cached_property
    def duels(self) -> list[PairwiseTest]:
        """Every pair once, the arm with the higher mean first."""
        return [self._duel(row, other) for row, other in itertools.combinations(self.ranking, 2)]

    def _duel(self, row: Row, other: Row) -> PairwiseTest:
        probability = statistics.probability_of_beating(row.samples, other.samples)
        alone = statistics.p_value(row.samples, other.samples)
        # Never lower than alone, so that other arms' scores cannot set two equal arms apart.
        adjusted = max(alone, self.family.get(frozenset((row, other)), 0))
        return PairwiseTest(row, other, probability, alone, adjusted)

    @property
    def main_duels(self) -> list[PairwiseTest]:
        """All of a few arms' pairs. Of many, those of the leader."""
        return self.duels if len(self.ranking) <= 5 else self.duels[: len(self.ranking) - 1]

    @cached_property
    def measure(self) -> str:
        """What the curves show: independent evaluations if every run has a curve of them."""
        runs = [r for r in self.results if r.counts] or [r for r in self.results if r.curves]
        evaluated = all(len(run.curves.get("evaluation", ())) > 1 for run in runs)
        return "evaluation" if evaluated else "fitness"

    @cached_property
    def clock(self) -> str:
        """What the curves run along. A supervised learner takes no environment steps."""
        stepped = all(result.env_steps for result in self.results if result.curves)
        return "env_steps" if stepped else "generation"

    @cached_property
    def curves(self) -> dict[str, pd.DataFrame]:
        """Each arm's mean learning curve and its interval."""
        return self._mean_curves(self.clock)

    @cached_property
    def timed_curves(self) -> dict[str, pd.DataFrame]:
        """The same along seconds. There are none if a run has no record of its time."""
        curves = [run.curves[self.measure] for row in self.rows for run in row.counted]
        timed = all(curve["seconds"].notna().all() for curve in curves)
        return self._mean_curves("seconds") if timed else {}

    def curves_along(self, clock: str) -> dict[str, pd.DataFrame]:
        return self.timed_curves if clock == "seconds" else self.curves

    @property
    def unfinished(self) -> list[Result]:
        """The runs that have a curve, but are not in the means."""
        runs = [run for run in self.results if run.status not in ("finished", "duplicate")]
        return [run for run in runs if self.measure in run.curves]

    def _mean_curves(self, clock: str) -> dict[str, pd.DataFrame]:
        return {
            row.arm: _mean_curve([run.curves[self.measure] for run in row.counted], clock)
            for row in self.rows
            if row.counted
        }


@dataclass(frozen=True)
class Comparison:
    """Every listed run, a contest per environment and, if there are several, one over all."""

    results: Sequence[Result]
    contests: Sequence[Contest]
    overall: Contest | None

    @property
    def arms(self) -> list[str]:
        return list(dict.fromkeys(result.arm for result in self.results if result.arm))

    @property
    def rows(self) -> list[Row]:
        return [row for contest in self.contests for row in contest.rows]

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.metrics))

    @property
    def has_iqm(self) -> bool:
        return any(row.has_iqm for contest in self.scored for row in contest.rows)

    @property
    def is_on_returns(self) -> bool:
        return all(contest.goal == RETURN for contest in self.contests)

    @property
    def scored(self) -> list[Contest]:
        """The contests in which some run counts, the overall one last."""
        return [c for c in (*self.contests, self.overall) if c is not None and c.ranking]


def compare(results: Sequence[Result]) -> Comparison:
    results = _on_common_goals(results)
    contests = list(_contests(results))
    scored = [contest for contest in contests if len(contest.scores)]
    overall = _overall(scored)
    family = _family(scored, overall)
    contests = [replace(contest, family=family) for contest in contests]
    return Comparison(results, contests, overall and replace(overall, family=family))


def _goal(results: Sequence[Result]) -> str:
    """The one that the runs share. Over environments with different ones, `fitness`."""
    goals = {result.goal for result in results if result.config} or {RETURN}
    return goals.pop() if len(goals) == 1 else "fitness"


def _on_common_goals(results: Sequence[Result]) -> list[Result]:
    """Where an environment's runs differ in their fitness, only their returns can be compared."""
    goals = defaultdict(set)
    for result in results:
        if result.config:
            goals[result.environment].add(result.goal)
    return [_on_return(r) if len(goals[r.environment]) > 1 else r for r in results]


def _on_return(result: Result) -> Result:
    curves = {
        measure: known.assign(value=known[RETURN])
        for measure, curve in result.curves.items()
        if len(known := curve.dropna(subset=RETURN))
    }
    return replace(result, goal=RETURN, score=result.task_return, curves=curves)


def _family(contests: Sequence[Contest], overall: Contest | None) -> dict[frozenset[Row], float]:
    """Tests every pair of arms, in each environment and over all, as one family."""
    scores = {
        contest.environment: {row.arm: row.samples[0] for row in contest.rows if row.counted}
        for contest in contests
    }
    scopes = [(contest, (contest.environment,)) for contest in contests]
    pairs = {
        statistics.Pair(row.arm, other.arm, environments): frozenset((row, other))
        for contest, environments in [*scopes, *([(overall, tuple(scores))] if overall else [])]
        for row, other in itertools.combinations([row for row in contest.rows if row.counted], 2)
    }
    if len(pairs) < 2:  # there is nothing to allow for
        return {}
    return {pairs[pair]: p for pair, p in statistics.family_p_values(scores, list(pairs)).items()}


def _contests(results: Sequence[Result]) -> Iterator[Contest]:
    placed = {result.arm for result in results if result.environment}
    groups: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        # An arm of which nothing can be read still gets a row, without an environment.
        if result.arm and (result.environment or result.arm not in placed):
            groups[result.environment][result.arm].append(result)
    for environment in sorted(groups, key=lambda name: (not name, name)):
        yield Contest(environment, [_row(runs) for runs in groups[environment].values()])


def _row(runs: Sequence[Result]) -> Row:
    scores = np.array([run.score for run in runs if run.counts])
    returns = np.array([run.task_return for run in runs if run.counts])
    return Row(runs[0].arm, runs[0].environment, runs, [scores], [returns])


def _overall(contests: Sequence[Contest]) -> Contest | None:
    """Normalized scores of the arms that have a result in every environment."""
    if len(contests) < 2:
        return None
    name, rows = "all environments", []
    scored = [{row.arm: row for row in contest.rows if row.counted} for contest in contests]
    for arm in scored[0]:
        if all(arm in by_arm for by_arm in scored):
            parts = [(by_arm[arm], c) for by_arm, c in zip(scored, contests, strict=True)]
            runs = [run for part, _ in parts for run in part.results]
            samples = [statistics.normalize(part.samples[0], c.scores) for part, c in parts]
            returns = [statistics.normalize(part.returns[0], c.returns) for part, c in parts]
            rows.append(Row(arm, name, runs, samples, returns))
    # Alone, an arm would be measured against nothing but its own seeds.
    return Contest(name, rows) if len(rows) > 1 else None


def _mean_count(counts: Sequence[int]) -> int | None:
    return round(sum(counts) / len(counts)) if counts else None


def _mean_curve(curves: Sequence[pd.DataFrame], clock: str) -> pd.DataFrame:
    """Seeds reach a generation after different numbers of steps, so they are interpolated.

    The mean spans only what every seed covers: it never changes because a seed drops out.
    """
    start = max(curve[clock].iloc[0] for curve in curves)
    stop = max(start, min(curve[clock].iloc[-1] for curve in curves))
    points = np.unique(np.concatenate([curve[clock] for curve in curves]).clip(start, stop))
    points = points[evenly(len(points), _CURVE_POINTS)]

    def at_points(column: str) -> np.ndarray:
        return np.array([np.interp(points, curve[clock], curve[column]) for curve in curves])

    mean, low, high = statistics.mean_band(at_points("value"))
    return pd.DataFrame(
        {
            clock: points,
            "env_steps": at_points("env_steps").mean(axis=0).round().astype(int),
            "generation": at_points("generation").mean(axis=0),
            "mean": mean,
            "low": low,
            "high": high,
        }
    )
