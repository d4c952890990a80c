"""Choosing a run's champion: its strongest policies are kept, and race on episodes of their own."""

import functools
import heapq
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from evosweep.core.constraints import Constraints
from evosweep.core.game import RATING
from evosweep.core.keys import Purpose
from evosweep.core.learner import Episodes
from evosweep.core.ranking import best, best_first, merit, scores_of
from evosweep.core.scores import stacked
from evosweep.engine import hosts, rows
from evosweep.engine.job import Job
from evosweep.engine.league import League
from evosweep.engine.population import Progress, State, Values, Weights
from evosweep.record import endings, layout
from evosweep.record.front import Front
from evosweep.record.policy import (
    Entry,
    Score,
    entries_in,
    leading_scores,
    merits,
    policy_files,
    read_champion,
)
from evosweep.record.reader import Run, since_fork
from evosweep.record.writer import Recorder

Play = Callable[[Entry, int], Episodes]

_PLAYS = 8  # of each finalist, under constraints
_MARGIN = 3  # standard errors: about two of the difference between this mean and another like it


def strongest(leaders: Mapping[Entry, float], count: int) -> list[Entry]:
    """By fitness. Of equals, the later one has trained for longer and comes first."""
    return heapq.nlargest(count, leaders, key=lambda entry: (leaders[entry], entry))


def entrants(
    last: Mapping[Entry, float], earlier: Mapping[Entry, float], count: int
) -> list[Entry]:
    """Half are the last generation's fittest, since a high fitness elsewhere may have been luck."""
    order = sorted((x for x in last if math.isfinite(last[x])), key=lambda x: -last[x])
    fittest = order[: max(math.ceil(count / 2), count - len(earlier))]
    return fittest + strongest(earlier, count - len(fittest))


def race(entries: Sequence[Entry], play: Play) -> list[dict[str, Any]]:
    """Successive halving (Karnin et al. 2013): the better half goes on, to twice as many episodes.

    Args:
        play: Given the same number, it has any two entries play the same episodes.

    Returns:
        A row for each entry, from the winner down. Equals keep their order.
    """
    played: dict[Entry, list[Episodes]] = {entry: [] for entry in entries}
    left, out, numbers, size = list(entries), list[Entry](), itertools.count(), 1
    while len(left) > 1:
        for number in itertools.islice(numbers, size):
            for entry in left:
                played[entry].append(play(entry, number))
        order = [left[i] for i in best_first(np.array([_mean(played[x]) for x in left]))]
        half, size = math.ceil(len(left) / 2), 2 * size
        left, out = [entry for entry in left if entry in order[:half]], order[half:] + out
    return [_row(entry, played[entry]) for entry in left + out]


def race_within(
    constraints: Constraints, entries: Sequence[Entry], play: Play
) -> list[dict[str, Any]]:
    """Like `race`, but nobody leaves early, since the fittest tend to lie nearest to a limit.

    Those that keep the constraints by a margin come first, as they will on other episodes too.
    Then come those that keep them, from the safest, and then the others, from the nearest.
    """
    played = [[play(entry, number) for number in range(_PLAYS)] for entry in entries]
    whole = [jax.tree.map(np.ravel, stacked(each)) for each in played]
    violation, doubt = (
        np.array([rows.violation(x, constraints, errors) for x in whole]) for errors in (0, _MARGIN)
    )
    order = best_first(merit(merit(np.array(list(map(_mean, played))), doubt), violation))
    return [_row(entries[i], played[i]) | {"keeps_constraints": not violation[i]} for i in order]


def _mean(played: Sequence[Episodes]) -> float:
    with np.errstate(invalid="ignore"):
        return float(np.mean([scores_of(episodes) for episodes in played], dtype=float))


def _row(entry: Entry, played: Sequence[Episodes]) -> dict[str, Any]:
    mean = _mean(played) if played else math.nan
    return entry._asdict() | {
        "fitness_mean": mean if math.isfinite(mean) else None,
        "episodes": sum(len(episodes.returns) for episodes in played),
        "env_steps": sum(int(np.sum(x.lengths)) for x in played if x.lengths is not None),
    }


# Keeping the entrants while the run trains


class Finalists:
    """What it keeps follows from the members' table, so a resumed run keeps the same."""

    def __init__(
        self,
        job: Job,
        record: Recorder,
        generation: int,
        before_ending: int,
        run: Run | None,
        league: League | None,
    ) -> None:
        self._job, self._record, self._choice = job, record, job.plan.champion
        self._league = league
        self._leaders: dict[Entry, Score] = {}
        self._front = Front(job.config)
        self._scaled: Values = {}  # in the latest generation, whose factors depend on its attempt
        if run:
            scores = leading_scores(run).items()
            self._leaders = {entry: x for entry, x in scores if entry.generation <= generation}
            self._front = Front(job.config, since_fork(run, run.members, generation))
            latest = run.members[run.members["generation"] == generation]
            recorded = [name for name in job.plan.scaled if layout.HP + name in latest]
            self._scaled = {name: latest[layout.HP + name].to_numpy() for name in recorded}
        self._checkpointed = self._wanted_by_checkpoints(before_ending)

    def wanted(self, last: float = math.inf) -> list[Entry]:
        """The leaders up to a generation that can still enter the race, whenever the run ends."""
        so_far = {entry: x for entry, x in self._leaders.items() if entry.generation <= last}
        if self._choice.history:
            return list(so_far)
        count = self._choice.finalists
        # One more, since the newest is no earlier one if the run ends now. So the strongest is
        # always there, to stand in for the champion until the run has one.
        earlier = count - min(math.ceil(count / 2), self._job.fewest_members)
        newest = max((entry.generation for entry in so_far), default=0)
        archive = self._league.in_archive([*so_far], newest) if self._league else []
        return [*dict.fromkeys([*strongest(merits(so_far), earlier + 1), *archive])]

    def consider(self, state: State, progress: Progress, hp: Values, members: rows.Columns) -> None:
        """Keeps the generation's fittest and its undominated, in place of those they outdo."""
        self._scaled = {name: hp[name] for name in self._job.plan.scaled}
        leader = _leader(progress)
        self._leaders[leader] = _scores(progress)[leader]
        if self._league:
            self._league.admit(leader)
        new = set(self._front.add(members))
        new |= {leader} if self._choice.history or leader in self.wanted() else set()
        for entry in sorted(new):
            self._keep(state, progress, entry)
        if new and not self._choice.history:
            self._record.keep_only([*self._checkpointed, *self.wanted(), *self._front.after()])

    def note_checkpoint(self, before_ending: int) -> None:
        self._checkpointed = self._wanted_by_checkpoints(before_ending)
        self._record.keep_only(self._checkpointed)

    def _wanted_by_checkpoints(self, before_ending: int) -> list[Entry]:
        """A resume needs what is wanted now, and a longer run or a fork what was wanted then."""
        last = max((entry.generation for entry in self._leaders), default=0)
        lasting = endings.lasting_until(last, self._job.plan.checkpoint.keep_every)
        times = [last, before_ending, *lasting]
        leaders = map(self.wanted, times[:1] if self._choice.history else times)
        return [*itertools.chain(*leaders, *map(self._front.after, times))]

    def champion(self, state: State, progress: Progress) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Its entry in the summary, and the files of its policy."""
        winner, finalists = _leader(progress), []
        if self._choice.finalists > 1 or progress.is_lost:
            finalists = self._race(state, progress)
            winner = Entry(finalists[0]["generation"], finalists[0]["member"])
            description, weights = read_champion(self._job.path / winner.folder)
            hp = description["hyperparameters"]
        else:
            weights, hp = self._policy(state, progress, winner.member)
        fitness = (self._leaders | _scores(progress))[winner].fitness
        when = Purpose.CHAMPION, progress.generation
        unseen = self._job.population.score(weights, self._job.plan.eval.episodes, *when)
        score = rows.score(unseen, self._job.plan.constraints)
        entry = {**winner._asdict(), "fitness": fitness, **score, "hyperparameters": hp}
        files = policy_files(weights, self._job.population.description, hp)
        return entry | ({"finalists": finalists} if finalists else {}), files

    def _race(self, state: State, progress: Progress) -> list[dict[str, Any]]:
        job, generation = self._job, progress.generation
        hosts.wait_for_all()  # for the first to have written what it keeps
        stored = entries_in(job.path) & set(self.wanted())
        earlier = {entry: self._leaders[entry] for entry in stored if entry.generation < generation}
        entries = entrants(merits(_scores(progress)), merits(earlier), self._choice.finalists)
        for entry in entries:
            if entry.generation == generation:
                self._keep(state, progress, entry)
        self._record.flush()
        hosts.wait_for_all()
        weights = functools.cache(lambda entry: read_champion(job.path / entry.folder)[1])

        if self._league and job.config["fitness"] == RATING:
            return self._league.tournament({entry: weights(entry) for entry in entries})

        def play(entry: Entry, number: int) -> Episodes:
            return job.population.score(
                weights(entry), job.plan.fitness_episodes, Purpose.RACE, number
            )

        constraints = job.plan.constraints
        return race_within(constraints, entries, play) if constraints else race(entries, play)

    def _keep(self, state: State, progress: Progress, entry: Entry) -> None:
        weights, hp = self._policy(state, progress, entry.member)
        self._record.keep(entry, policy_files(weights, self._job.population.description, hp))

    def _policy(self, state: State, progress: Progress, member: int) -> tuple[Weights, dict]:
        values = self._job.hyperparameters(progress.points) | dict(self._scaled)
        row = progress.ids.tolist().index(member)
        hp = {name: per_member[row].item() for name, per_member in values.items()}
        return self._job.population.policy(state, row, int(progress.policy_index[row])), hp


def _scores(progress: Progress) -> dict[Entry, Score]:
    entries = (Entry(progress.generation, member) for member in progress.ids.tolist())
    violation = np.zeros(len(progress.ids)) if progress.violation is None else progress.violation
    scores = map(Score, progress.fitness.tolist(), violation.tolist())
    return dict(zip(entries, scores, strict=True))


def _leader(progress: Progress) -> Entry:
    return Entry(progress.generation, int(progress.ids[int(best(progress.merit))]))
