"""Choosing a run's champion: its strongest policies are kept, and race on episodes of their own."""

import functools
import heapq
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from evosweep.core.keys import Purpose
from evosweep.core.learner import Episodes
from evosweep.core.ranking import best_first, champion, scores_of
from evosweep.engine import hosts, rows
from evosweep.engine.job import Job
from evosweep.engine.population import Progress, State, Values, Weights
from evosweep.record import endings, layout
from evosweep.record.policy import Entry, entries_in, leaders, policy_files, read_champion
from evosweep.record.reader import Run, load_run
from evosweep.record.writer import Recorder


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


def race(entries: Sequence[Entry], play: Callable[[Entry, int], Episodes]) -> list[dict[str, Any]]:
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
        self, job: Job, record: Recorder, generation: int, before_ending: int, parent: Run | None
    ) -> None:
        self._job, self._record, self._choice = job, record, job.plan.champion
        self._leaders: dict[Entry, float] = {}
        self._scaled: Values = {}  # in the latest generation, whose factors depend on its attempt
        if generation:
            run = parent or load_run(job.path)
            self._leaders = {k: x for k, x in leaders(run).items() if k.generation <= generation}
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
        return strongest(so_far, count - min(math.ceil(count / 2), self._job.fewest_members) + 1)

    def consider(self, state: State, progress: Progress, hp: Values) -> None:
        """Keeps the generation's fittest, if it may still be needed, in place of a weaker one."""
        self._scaled = {name: hp[name] for name in self._job.plan.scaled}
        leader = _leader(progress)
        self._leaders[leader] = _fitness(progress)[leader]
        if self._choice.history:
            self._keep(state, progress, leader)
        elif leader in self.wanted():
            self._keep(state, progress, leader)
            self._record.keep_only([*self._checkpointed, *self.wanted()])

    def note_checkpoint(self, before_ending: int) -> None:
        self._checkpointed = self._wanted_by_checkpoints(before_ending)
        self._record.keep_only(self._checkpointed)

    def _wanted_by_checkpoints(self, before_ending: int) -> list[Entry]:
        """A resume needs what is wanted now, and a longer run or a fork what was wanted then."""
        last = max((entry.generation for entry in self._leaders), default=0)
        lasting = endings.lasting_until(last, self._job.plan.checkpoint.keep_every)
        times = [last] if self._choice.history else [last, before_ending, *lasting]
        return [entry for generation in times for entry in self.wanted(generation)]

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
        fitness = (self._leaders | _fitness(progress))[winner]
        when = Purpose.CHAMPION, progress.generation
        score = rows.score(self._job.population.score(weights, self._job.plan.eval.episodes, *when))
        entry = {**winner._asdict(), "fitness": fitness, **score, "hyperparameters": hp}
        files = policy_files(weights, self._job.population.description, hp)
        return entry | ({"finalists": finalists} if finalists else {}), files

    def _race(self, state: State, progress: Progress) -> list[dict[str, Any]]:
        job, generation = self._job, progress.generation
        hosts.wait_for_all()  # for the first to have written what it keeps
        stored = entries_in(job.path) & set(self.wanted())
        earlier = {entry: self._leaders[entry] for entry in stored if entry.generation < generation}
        entries = entrants(_fitness(progress), earlier, self._choice.finalists)
        for entry in entries:
            if entry.generation == generation:
                self._keep(state, progress, entry)
        self._record.flush()
        hosts.wait_for_all()
        weights = functools.cache(lambda entry: read_champion(job.path / entry.folder)[1])

        def play(entry: Entry, number: int) -> Episodes:
            return job.population.score(
                weights(entry), job.plan.fitness_episodes, Purpose.RACE, number
            )

        return race(entries, play)

    def _keep(self, state: State, progress: Progress, entry: Entry) -> None:
        weights, hp = self._policy(state, progress, entry.member)
        self._record.keep(entry, policy_files(weights, self._job.population.description, hp))

    def _policy(self, state: State, progress: Progress, member: int) -> tuple[Weights, dict]:
        values = self._job.hyperparameters(progress.points) | dict(self._scaled)
        row = progress.ids.tolist().index(member)
        hp = {name: per_member[row].item() for name, per_member in values.items()}
        return self._job.population.policy(state, row, int(progress.policy_index[row])), hp


def _fitness(progress: Progress) -> dict[Entry, float]:
    entries = (Entry(progress.generation, member) for member in progress.ids.tolist())
    return dict(zip(entries, progress.fitness.tolist(), strict=True))


def _leader(progress: Progress) -> Entry:
    return Entry(progress.generation, int(progress.ids[champion(progress.fitness)]))
