"""The population as a league: who trains against whom, and what their games add up to.

All that it keeps follows from the record: the table of games, and the archive's policies.
"""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from evosweep.core.game import LEAD, OPPONENTS, RANDOM, LeagueSettings
from evosweep.core.keys import Purpose, derive, host_rng
from evosweep.core.learner import Episodes, check_finished, void_unless_finite
from evosweep.core.scheduler import NEW
from evosweep.core.trees import by_path, unravel
from evosweep.engine.job import Job
from evosweep.engine.population import Progress, State, Values, Weights
from evosweep.record.policy import Entry, entries_in, leaders, read_champion
from evosweep.record.ratings import OPPONENT, archived, counted, ratings, scores
from evosweep.record.reader import Run
from evosweep.rl import rollout
from evosweep.rl.actor import Actor
from evosweep.rl.task import Task

LINEUP = 8  # opponents that a member trains against in one generation
PEERS = 3  # other members that it plays for its rating
TOURNAMENT = 16  # times the usual games, for each pair
_LEAST_WEIGHT = 0.02  # of an opponent that is always beaten, against 0.25 for an equal

Players = dict[Entry, np.ndarray]
"""Each one's row in a lineup. A fixed opponent is of generation 0."""


def preference(score: np.ndarray) -> np.ndarray:
    """The chance of each opponent, by the score against it (Vinyals et al. 2019)."""
    weights = (1 - score) ** 2 + _LEAST_WEIGHT
    return np.asarray(weights / weights.sum())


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
        if run:
            self._games = counted(run, generation)
            for entry in self.in_archive([*entries_in(run.path) & leaders(run).keys()], generation):
                self._archive[entry] = self._as_row(read_champion(run.path / entry.folder)[1])

    def in_archive(self, leading: Sequence[Entry], last: int) -> list[Entry]:
        generations = set(archived(last, self._settings.archive))
        return sorted(entry for entry in leading if entry.generation in generations)

    def lineups(self, state: State, before: Progress) -> Values:
        """From the archive, the members as they were last scored, and the user's opponents."""
        users = {entry: row for entry, row in self._fixed.items() if entry.member}
        members = self._members(state, before) if before.generation else {}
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
            steps = (rng.uniform() + np.arange(LINEUP)) / LINEUP
            return rows[np.searchsorted(chances.cumsum()[:-1], steps)]

        return {OPPONENTS: np.stack([lineup(parent) for parent in before.decision.parent])}

    def play(self, state: State, progress: Progress) -> tuple[pd.DataFrame, np.ndarray]:
        """Each member plays the archive, the fixed opponents and some peers: games and ratings."""
        members, rows = self._members(state, progress), []
        entries, key = (
            list(members),
            derive(self._job.plan.seed, Purpose.LEAGUE, progress.generation),
        )
        sound = [entry for entry in entries if np.isfinite(members[entry]).all()]
        for entry in sound:
            place = sound.index(entry)
            peers = {x: members[x] for x in sound[place + 1 : place + 1 + PEERS]}
            for other, row in (self._fixed | self._archive | peers).items():
                played = self._match(self._settings.games, True)(key, members[entry], row)
                rows.append(self._result(entry, other, played))
        games = pd.DataFrame(rows)
        self._games = pd.concat([self._games, games], ignore_index=True)
        rated = ratings(self._games).to_dict() if rows else {}
        return games, np.array([rated.get(entry, np.nan) for entry in entries])

    def admit(self, leader: Entry, weights: Weights) -> None:
        players = self._archive | {leader: self._as_row(weights)}
        self._archive = {x: players[x] for x in self.in_archive([*players], leader.generation)}

    def tournament(self, entrants: Mapping[Entry, Weights]) -> list[dict[str, Any]]:
        """From the winner down. All play all, and the worst result counts, as it would to a rival.

        Each plays as the stored policy would, and its opponents explore.
        """
        players = {entry: self._as_row(weights) for entry, weights in entrants.items()}
        players |= self._archive
        key = derive(self._job.plan.seed, Purpose.RACE)
        match = self._match(TOURNAMENT * self._settings.games, self._task.sampled)
        rated, rows = ratings(self._games).to_dict(), []
        for entry, own in sorted(players.items(), reverse=True):  # of equals, the later one wins
            results = [
                self._result(entry, other, match(key, own, row))
                for other, row in (self._fixed | players).items()
            ]
            totals = pd.DataFrame(results)
            row = {"fitness_mean": rated.get(entry), "worst_lead": float(totals[LEAD].min())}
            counts = {
                "episodes": int(totals["games"].sum()),
                "env_steps": int(totals["steps"].sum()),
            }
            rows.append(entry._asdict() | row | counts)
        return sorted(rows, key=lambda row: -row["worst_lead"])

    def _members(self, state: State, progress: Progress) -> Players:
        policies = enumerate(progress.policy_index.tolist())
        weights = (self._job.population.policy(state, *policy) for policy in policies)
        entries = (Entry(progress.generation, member) for member in progress.ids.tolist())
        return dict(zip(entries, map(self._as_row, weights), strict=True))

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

    @functools.cache  # noqa: B019 - a league lasts as long as its attempt
    def _match(self, games: int, is_sampled: bool) -> Any:
        """The player takes each seat in turn."""
        task, actor = self._task, self._actor
        assert task.against and task.game
        against, seats = task.against, jnp.arange(games) % task.game.seats

        def match(key: jax.Array, player: jax.Array, opponent: jax.Array) -> Episodes:
            own = unravel(self._like, player[1:])
            act = actor.exploring(own, {}) if is_sampled else actor.greedy(own)

            def play(key: jax.Array, seat: jax.Array) -> Episodes:
                seated = against(opponent[None], seat)
                return rollout.play(key, seated, act, actor.network.initial_memory())

            return void_unless_finite(own, jax.vmap(play)(jax.random.split(key, games), seats))

        return jax.jit(match)

    def _result(self, entry: Entry, other: Entry, played: Episodes) -> dict[str, Any]:
        played = check_finished(jax.device_get(played))
        assert played.metrics is not None and played.lengths is not None
        leads = np.where(np.isfinite(played.returns), played.metrics[LEAD], np.nan).astype(float)
        return {
            **entry._asdict(),
            **dict(zip(OPPONENT, other, strict=True)),
            "opponent": "" if other.generation else self._names[other.member],
            "games": len(leads),
            "wins": int((leads > 0).sum()),
            "losses": int((leads < 0).sum()),
            LEAD: leads.mean(),
            "largest_lead": np.abs(leads).max(),
            "steps": int(played.lengths.sum()),
        }
