"""Keeping a run's strongest policies as it trains, and finding the champion among them."""

import functools
from typing import Any

from evosweep.core.keys import Purpose
from evosweep.core.learner import Episodes
from evosweep.core.plan import Standing
from evosweep.core.ranking import champion
from evosweep.engine import hosts, race, rows
from evosweep.engine.job import Job
from evosweep.engine.population import State, Weights
from evosweep.engine.progress import Progress
from evosweep.record import kept
from evosweep.record.kept import Entry
from evosweep.record.policy import policy_files, read_champion
from evosweep.record.reader import load_run
from evosweep.record.standings import standings
from evosweep.record.writer import Recorder


class Keeper:
    """What it keeps follows from the members' table, so a resumed run keeps the same."""

    def __init__(self, job: Job, record: Recorder, generation: int) -> None:
        self._job, self._record, self._choice = job, record, job.plan.champion
        leaders = kept.leaders(load_run(job.path)) if generation else {}
        self._leaders = {entry: x for entry, x in leaders.items() if entry.generation <= generation}
        self._began = Standing()  # before the latest generation, whose annealing it decided
        if generation and job.plan.anneal:
            *_, self._began = standings(load_run(job.path), generation - 1)
        self._checkpointed = self.wanted()

    def wanted(self) -> list[Entry]:
        """The leaders that can still enter the race, whenever the run ends."""
        if self._choice.history:
            return list(self._leaders)
        places = race.places_for_earlier(self._choice.finalists, self._job.plan.population)
        # One more, since the newest is no earlier one if the run ends now. So the strongest is
        # always there, to stand in for the champion until the run has one.
        return race.strongest(self._leaders, places + 1)

    def consider(self, state: State, progress: Progress, began: Standing) -> None:
        """Keeps the generation's fittest, if it may still be needed, in place of a weaker one."""
        self._began = began
        leader = Entry(progress.generation, champion(progress.fitness))
        self._leaders[leader] = float(progress.fitness[leader.member])
        if self._choice.history:
            self._keep(state, progress, leader)
        elif leader in self.wanted():
            self._keep(state, progress, leader)
            self._record.keep_only([*self._checkpointed, *self.wanted()])

    def note_checkpoint(self) -> None:
        """A resume needs what is wanted now, and nothing that was wanted before."""
        self._checkpointed = self.wanted()
        self._record.keep_only(self._checkpointed)

    def champion(self, state: State, progress: Progress) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Its entry in the summary, and the files of its policy."""
        winner, finalists = Entry(progress.generation, champion(progress.fitness)), []
        if self._choice.finalists > 1:
            finalists = self._race(state, progress)
            winner = Entry(finalists[0]["generation"], finalists[0]["member"])
            description, weights = read_champion(self._job.path / winner.folder)
            hp = description["hyperparameters"]
        else:
            weights, hp = self._policy(state, progress, winner.member)
        is_last = winner.generation == progress.generation
        fitness = float(progress.fitness[winner.member]) if is_last else self._leaders[winner]
        when = Purpose.CHAMPION, progress.generation
        score = rows.score(self._job.population.score(weights, self._job.plan.eval.episodes, *when))
        entry = {**winner._asdict(), "fitness": fitness, **score, "hyperparameters": hp}
        files = policy_files(weights, self._job.population.description, hp)
        return entry | ({"finalists": finalists} if finalists else {}), files

    def _race(self, state: State, progress: Progress) -> list[dict[str, Any]]:
        job, generation = self._job, progress.generation
        hosts.wait_for_all()  # for the first to have written what it keeps
        stored = kept.entries_in(job.path) & set(self.wanted())
        earlier = {entry: self._leaders[entry] for entry in stored if entry.generation < generation}
        entries = race.entrants(generation, progress.fitness, earlier, self._choice.finalists)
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

        return race.race(entries, play)

    def _keep(self, state: State, progress: Progress, entry: Entry) -> None:
        weights, hp = self._policy(state, progress, entry.member)
        self._record.keep(entry, policy_files(weights, self._job.population.description, hp))

    def _policy(self, state: State, progress: Progress, member: int) -> tuple[Weights, dict]:
        values = self._job.hyperparameters(progress.points, self._began)
        hp = {name: per_member[member].item() for name, per_member in values.items()}
        return self._job.population.policy(state, member, int(progress.contender[member])), hp
