"""The population as a league: who trains against whom, and what their games add up to.

All that it keeps follows from the record: the table of games, and the archive's policies.
"""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from evosweep.core.game import LEAD, OPPONENTS, RANDOM, LeagueSettings
from evosweep.core.keys import Purpose, derive, host_rng
from evosweep.core.learner import Episodes, check_finished, void_unless_finite
from evosweep.core.scheduler import NEW
from evosweep.core.trees import by_path, unravel
from evosweep.engine import compiler
from evosweep.engine.devices import Layout
from evosweep.engine.job import Job
from evosweep.engine.population import Progress, State, Values, Weights
from evosweep.record.policy import Entry, entries_in, leaders, read_champion
from evosweep.record.ratings import (
    ANCHOR,
    OPPONENT,
    archived,
    has_outgrown_anchor,
    ratings,
    scores,
)
from evosweep.record.reader import Run, since_fork
from evosweep.rl import games
from evosweep.rl.actor import Actor
from evosweep.rl.task import Task
from evosweep.simulators.simulator import checking, simulators_of

LINEUP = 8  # opponents that a member trains against in one generation
PEERS = 3  # other members that it plays for its rating
TOURNAMENT = 8  # times the usual games, for each pair
MARGIN = 3  # standard errors: about two of the difference between two entrants' results
_LEAST_WEIGHT = 0.02  # of an opponent that is always beaten, against 0.25 for an equal
_ANCHOR = Entry(*ANCHOR)

Players = dict[Entry, np.ndarray]
"""Each one's row in a lineup. A fixed opponent is of generation 0."""


def preference(score: np.ndarray) -> np.ndarray:
    """The chance of each opponent, by the score against it (Vinyals et al. 2019)."""
    weights = (1 - score) ** 2 + _LEAST_WEIGHT
    return np.asarray(weights / weights.sum())


def from_the_winner(entrants: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """First those that are not clearly behind the best, from the latest. Then the others.

    Among many that play about equally well, the best result is luck, and training is not.
    """
    leads = np.nan_to_num([x["worst_lead"] for x in entrants], nan=-np.inf)

    def standing(place: int) -> tuple[Any, ...]:
        own = entrants[place]
        is_close = leads[place] + MARGIN * own["worst_lead_stderr"] >= leads.max()
        return is_close * own["generation"], leads[place]

    return [entrants[i] for i in sorted(range(len(entrants)), key=standing, reverse=True)]


class League:
    """Args:
    run: The record that it goes on from, after `generation`.
    """

    def __init__(self, job: Job, task: Task, run: Run | None, generation: int) -> None:
        self._job, self._task = job, task
        self._settings = LeagueSettings(**job.config["league"])
        self._actor = Actor.from_description(job.population.description["actor"])
        self._like = jax.eval_shape(self._actor.init, jax.random.key(0))
        self._names = RANDOM, *self._settings.opponents
        size = 1 + sum(x.size for x in jax.tree.leaves(self._like))
        self._fixed = {
            Entry(0, i): i * np.eye(1, size, dtype="f4")[0] for i in range(len(self._names))
        }
        self._games, self._archive = pd.DataFrame(), Players()
        self._compiled = functools.cache(self._compile)
        self._scored: tuple[int, Players] = 0, {}
        if run:
            self._games = since_fork(run, run.games, generation)
            for entry in self.in_archive([*entries_in(run.path) & leaders(run).keys()], generation):
                self._archive[entry] = self._as_row(read_champion(run.path / entry.folder)[1])

    def in_archive(self, leading: Sequence[Entry], last: int) -> list[Entry]:
        generations = set(archived(last, self._settings.archive))
        return sorted(entry for entry in leading if entry.generation in generations)

    def lineups(self, state: State, before: Progress) -> Values:
        """From the archive, the members as they were last scored, and the user's opponents.

        Where nothing is hidden, the random player has a place too. It leads to positions that a
        league stops reaching. Elsewhere that would teach habits which a good player exploits.
        """
        assert self._task.game
        places = LINEUP if self._task.game.needs_mixed_play else LINEUP - 1
        random = np.tile(self._fixed[_ANCHOR], (LINEUP - places, 1))
        users = {entry: row for entry, row in self._fixed.items() if entry != _ANCHOR}
        members = self._members(state, before)
        members = {entry: row for entry, row in members.items() if np.isfinite(row).all()}
        players = self._archive | members | users or self._fixed
        rows, known = np.stack(list(players.values())), self._latest_scores(before.generation)
        rng = host_rng(self._job.plan.seed, Purpose.LEAGUE, before.generation)

        def lineup(parent: int) -> np.ndarray:
            own = {} if parent == NEW else known.get(int(before.ids[parent]), {})
            chances = preference(np.array([own.get(entry, 0.5) for entry in players]))
            if members:  # Against earlier policies alone, it would learn to exploit what is past.
                chances = (chances + np.array([x in members for x in players]) / len(members)) / 2
            # At even steps from one random start, so that each has about its share of the places.
            steps = (rng.uniform() + np.arange(places)) / places
            return np.concatenate([rows[np.searchsorted(chances.cumsum()[:-1], steps)], random])

        return {OPPONENTS: np.stack([lineup(parent) for parent in before.decision.parent])}

    def play(self, state: State, progress: Progress) -> tuple[pd.DataFrame, np.ndarray]:
        """Each member plays the archive, the user's opponents and some peers: games and ratings.

        They also play the random player, until that has been outgrown.
        """
        members, rows = self._members(state, progress), []
        key = derive(self._job.plan.seed, Purpose.LEAGUE, progress.generation)
        sound = [entry for entry, row in members.items() if np.isfinite(row).all()]
        is_anchored = not self._archive or not has_outgrown_anchor(self._games)
        fixed = {x: row for x, row in self._fixed.items() if x != _ANCHOR or is_anchored}
        for place, entry in enumerate(sound):
            peers = {x: members[x] for x in sound[place + 1 : place + 1 + PEERS]}
            for other, row in (fixed | self._archive | peers).items():
                played = self._match(self._settings.games, True, key, members[entry], row)
                rows.append(self._result(entry, other, played))
        results = pd.DataFrame(rows)
        self._games = pd.concat([self._games, results], ignore_index=True)
        rated = ratings(self._games).to_dict() if rows else {}
        return results, np.array([rated.get(entry, np.nan) for entry in members])

    def admit(self, leader: Entry) -> None:
        players = self._archive | {leader: self._scored[1][leader]}
        self._archive = {x: players[x] for x in self.in_archive([*players], leader.generation)}

    def tournament(self, entrants: Mapping[Entry, Weights]) -> list[dict[str, Any]]:
        """From the winner down. All play all, and the worst result counts, as it would to a rival.

        Each plays as the stored policy would, and its opponents explore.
        """
        players = {entry: self._as_row(weights) for entry, weights in entrants.items()}
        players |= self._archive
        how = TOURNAMENT * self._settings.games, self._task.sampled
        key = derive(self._job.plan.seed, Purpose.RACE)
        rated, rows = ratings(self._games).to_dict(), []
        for entry, own in players.items():
            played = [self._match(*how, key, own, row) for row in (self._fixed | players).values()]
            leads = np.array(list(map(_leads, played)))
            worst = leads[leads.mean(1).argmin()]
            rows.append(
                entry._asdict()
                | {"fitness_mean": rated.get(entry), "episodes": leads.size}
                | {"env_steps": int(np.sum([x.lengths for x in played]))}
                | {"worst_lead": worst.mean(), "worst_lead_stderr": worst.std() / worst.size**0.5}
            )
        return from_the_winner(rows)

    def _members(self, state: State, progress: Progress) -> Players:
        """As they were scored in that generation."""
        if self._scored[0] != progress.generation:
            policies = enumerate(progress.policy_index.tolist())
            rows = (self._as_row(self._job.population.policy(state, *x)) for x in policies)
            entries = (Entry(progress.generation, member) for member in progress.ids.tolist())
            self._scored = progress.generation, dict(zip(entries, rows, strict=True))
        return self._scored[1]

    def _as_row(self, weights: Weights) -> np.ndarray:
        return np.concatenate(
            [[-1], *(weights[x].ravel() for x in by_path(self._like))], dtype="f4"
        )

    def _latest_scores(self, generation: int) -> dict[int, dict[Entry, float]]:
        if self._games.empty:
            return {}
        latest = self._games.assign(score=scores(self._games)).query(f"generation == {generation}")
        known = defaultdict[int, dict[Entry, float]](dict)
        for member, *opponent, score in latest[["member", *OPPONENT, "score"]].dropna().values:
            known[int(member)][Entry(*map(int, opponent))] = score
        return known

    def _match(self, count: int, is_sampled: bool, *key_and_rows: Any) -> Episodes:
        with checking(simulators_of(self._task)):
            return check_finished(jax.device_get(self._compiled(count, is_sampled)(*key_and_rows)))

    def _compile(self, count: int, is_sampled: bool) -> Any:
        against, game, actor = self._task.against, self._task.game, self._actor
        assert against and game

        def match(key: jax.Array, player: jax.Array, opponent: jax.Array) -> Episodes:
            own, seated = (
                unravel(self._like, player[1:]),
                functools.partial(against, opponent[None]),
            )
            act = actor.exploring(own, {}) if is_sampled else actor.greedy(own)
            keys, memory = jax.random.split(key, count), actor.network.initial_memory()
            played = games.play_each_seat(keys, seated, act, memory, game.seats)
            return void_unless_finite(own, played)

        assert isinstance(self._job.layout, Layout)
        return compiler.jit(match, self._job.layout.mesh(), self._job.plan.numerics)

    def _result(self, entry: Entry, other: Entry, played: Episodes) -> dict[str, Any]:
        leads = _leads(played)
        return {
            **entry._asdict(),
            **dict(zip(OPPONENT, other, strict=True)),
            "opponent": "" if other.generation else self._names[other.member],
            "games": len(leads),
            "wins": int((leads > 0).sum()),
            "losses": int((leads < 0).sum()),
            LEAD: leads.mean(),
            "largest_lead": np.abs(leads).max(),
            "steps": int(np.asarray(played.lengths).sum()),
        }


def _leads(played: Episodes) -> np.ndarray:
    assert played.metrics is not None
    return np.where(np.isfinite(played.returns), played.metrics[LEAD], np.nan).astype(float)
