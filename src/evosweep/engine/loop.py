"""The generation loop: train, score, decide, record."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from evosweep.core.errors import Interrupted, RunError, without_secrets
from evosweep.core.game import RATING
from evosweep.core.keys import Purpose, host_rng
from evosweep.core.learner import CANDIDATES, Candidates
from evosweep.core.plan import BY_CALLBACK, Plan, Standing
from evosweep.core.ranking import best, scores_of, unless_violated
from evosweep.core.scheduler import COST, NEW, SPENT, TRAINED, VIOLATION, Decision, next_ids, no_op
from evosweep.engine import curriculum, hosts, pacing, rows
from evosweep.engine.checkpoint import Start, checkpoints_of
from evosweep.engine.job import Job
from evosweep.engine.league import League
from evosweep.engine.population import Outcome, Progress, State, Values
from evosweep.engine.race import Finalists
from evosweep.plugins import trust
from evosweep.record import layout
from evosweep.record.reader import load_run
from evosweep.record.writer import Recorder, SilentRecorder

logger = logging.getLogger(__name__)


SECONDS_PER_CHECKPOINT = 10.0
SECONDS_PER_TABLE_WRITE = 1.0

Watcher = Callable[[Progress, rows.Columns], bool]
"""Is given each generation's progress and the members' rows. A true result ends the run."""


class Attempt:
    """One process's work on a run, from wherever the run stands to its end.

    Making one opens the record, whose lock the caller holds.
    """

    def __init__(self, job: Job, start: Start) -> None:
        self._job, self._start, self._standing = job, start, start.standing
        self._checkpoints = checkpoints_of(job)
        self._checkpoint_cadence = Cadence(SECONDS_PER_CHECKPOINT)
        self._table_cadence = Cadence(SECONDS_PER_TABLE_WRITE)
        self._clock_zero = time.monotonic() - start.standing.seconds
        self._record = Recorder(job.path) if hosts.is_first() else SilentRecorder(job.path)
        self._before_ending = start.before_ending
        generation = start.progress.generation
        run = start.parent or (load_run(job.path) if generation else None)
        self._league = League(job, job.league, run, generation) if job.league else None
        self._finalists = Finalists(
            job, self._record, generation, start.before_ending, run, self._league
        )
        trust.note_as_own(job.config)
        hosts.wait_for_all()  # to have read the record, which now changes
        # First, or a kill could leave them to be taken for this attempt's own.
        self._checkpoints.clear_after(start.progress.generation, delete=start.goes_back)
        self._record.begin(
            job.config,
            name=job.name,
            fingerprint=job.fingerprint,
            devices=job.layout.describe(),
            numerics=job.numerics(),
            code=job.code,
            differences=job.comparison.differences,
            generation=start.progress.generation,
            env_steps=start.progress.env_steps,
            scoring_steps=start.progress.scoring_steps,
            exact=start.exact,
            goes_back=start.goes_back,
            parent=start.parent,
        )

    def run(self, watch: Watcher = lambda *_: False, signal: Callable[[], int] = lambda: 0) -> None:
        """Trains until the last generation, a stopping rule or `watch` ends the run.

        Once `signal` gives a signal's number in any process, the generation at hand is
        checkpointed and `Interrupted` is raised.
        """
        with self._recording_failure(), hosts.noticing_loss():
            state, progress = self._start.state, self._start.progress
            end = self._end(progress)
            if self._start.parent:  # which it then does without
                self._checkpoints.save(state, progress)
            if not end and (state is None or not self._job.population.is_whole(state)):
                state, progress = self._initialize(state, progress)
            while not end:
                is_ending = self._job.plan.is_ending(self._standing)
                state, progress, members = self._generation(state, progress)
                # Each process has its own clock and signals, and all must act alike.
                own = watch(progress, members), self._is_due(progress), signal()
                ended, due, number = hosts.gather(*own).max(0).tolist()
                progress = dataclasses.replace(progress, ended_by_callback=bool(ended))
                end = self._end(progress)
                due = due or (not is_ending and self._job.plan.is_ending(self._standing))
                self._save(state, progress, is_ending, checkpoint=bool(end or due or number))
                if number and not end:
                    raise Interrupted(number)
            self._finish(state, progress, end)

    def _initialize(self, restored: State | None, before: Progress) -> tuple[State, Progress]:
        points = before.decision.points
        hp = self._job.hyperparameters(points)
        hp |= curriculum.levels(self._job.plan, before, self._standing)
        state, steps = self._job.population.initialize(restored, before.generation, len(points), hp)
        return state, dataclasses.replace(before, env_steps=before.env_steps + steps)

    def _generation(self, state: State, before: Progress) -> tuple[State, Progress, rows.Columns]:
        job, generation, started = self._job, before.generation + 1, time.perf_counter()
        began = self._standing
        hp = job.hyperparameters(before.decision.points, began)
        levels = curriculum.levels(job.plan, before, began)
        parent, to_beat = before.decision.parent, began.best_fitness
        if job.plan.scoring_share:
            state, outcome = pacing.advance(job, state, before, began, self._elapsed)
        else:
            lineups = self._league.lineups(state, before) if self._league else {}
            given = parent, {**hp, **levels, **lineups}, to_beat, job.blocks(began, len(parent))
            state, outcome = job.population.advance(state, generation, *given)
        if outcome.failures:
            failures = [text and without_secrets(text) for text in outcome.failures]
            outcome = outcome._replace(failures=failures)
        earned = curriculum.promoted(job.plan, levels, outcome.metrics, job.config["fitness"])
        progress = dataclasses.replace(
            _scored(job.plan, before, outcome), levels={**before.levels, **earned}
        )
        if self._league:
            progress, outcome = self._rated(self._league, state, progress, outcome)
        self._standing = self._standing_after(progress, outcome)
        progress = _decided(job, progress, outcome, levels, began, self._standing)

        members = rows.members(outcome, before, hp, progress) | levels
        self._record.append(layout.MEMBERS, members)
        played = outcome.metrics.get(CANDIDATES)
        if isinstance(played, Candidates):
            self._record.append(layout.CANDIDATES, rows.candidates(played, progress))
        self._record_time(progress, outcome, time.perf_counter() - started)
        self._report_divergence(before, progress, outcome.failures or ())
        if not progress.is_lost:
            _check_can_end(job.plan, before, progress)
            self._finalists.consider(state, progress, hp, members)
            if job.plan.evaluates(began, self._standing):
                self._evaluate_fittest(state, progress)
        return state, progress, members

    def _rated(
        self, league: League, state: State, progress: Progress, outcome: Outcome
    ) -> tuple[Progress, Outcome]:
        """After the league's games, which count as scoring."""
        games, ratings = league.play(state, progress)
        steps = int(games["steps"].sum()) if len(games) else 0
        if len(games):
            self._record.append(layout.GAMES, {str(name): games[name].tolist() for name in games})
        totals = {name: getattr(progress, name) + steps for name in ("env_steps", "scoring_steps")}
        progress = dataclasses.replace(progress, **totals)
        if self._job.config["fitness"] != RATING:
            return progress, outcome
        fitness = np.where(np.isfinite(progress.fitness), ratings, np.nan)
        by_episode: Any = np.broadcast_to(fitness[:, None], outcome.episodes.returns.shape)
        outcome = outcome._replace(episodes=outcome.episodes._replace(fitness=by_episode))
        return dataclasses.replace(progress, fitness=fitness), outcome

    def _elapsed(self) -> float:
        return hosts.of_first(time.monotonic() - self._clock_zero)

    def _standing_after(self, progress: Progress, outcome: Outcome) -> Standing:
        plan, episodes = self._job.plan, outcome.episodes.returns.shape[1]
        reached = unless_violated(progress.fitness, progress.violation)
        return self._standing.after(
            *(progress.env_steps, self._elapsed(), reached, progress.scoring_steps),
            episodes=episodes,
            blocks=outcome.blocks or 1,
            is_sure=not plan.scoring_share or episodes == plan.fitness_episodes,
        )

    def _record_time(self, progress: Progress, outcome: Outcome, seconds: float) -> None:
        elapsed, simulated = self._standing.seconds, outcome.simulator_seconds
        timing = {"seconds": [seconds], "ended": [time.time()], "elapsed": [elapsed]}
        timing |= {} if simulated is None else {"simulator_seconds": [simulated]}
        self._record.append(layout.TIMINGS, {"generation": [progress.generation], **timing})

    def _end(self, progress: Progress) -> str | None:
        """What ends the run after this generation, if anything does."""
        limit = self._job.plan.limit_met(self._standing)
        return limit or (BY_CALLBACK if progress.ended_by_callback else None)

    def _report_divergence(
        self, before: Progress, progress: Progress, failures: Sequence[str | None]
    ) -> None:
        diverged, generation = ~np.isfinite(progress.fitness), progress.generation
        failed = {int(progress.ids[row]): text for row, text in enumerate(failures) if text}
        # One unlucky episode can spoil every fitness, above all where there is only one member.
        is_hopeless = failed or before.is_lost or generation == 1
        starts_anew = NEW in progress.decision.parent and not self._end(progress)
        if progress.is_lost and is_hopeless and not starts_anew:
            self._give_up(before.generation if before.is_lost else generation, failed)
        parent = before.decision.parent
        known = ~np.isfinite(before.fitness[parent]) & (parent != NEW) & (before.generation > 0)
        new = progress.ids[diverged & ~known].tolist()
        for member in filter(failed.__contains__, new):
            cause = failed[member].splitlines()[-1]
            logger.warning("Member %d failed in generation %d: %s", member, generation, cause)
        members = [member for member in new if member not in failed]
        if members:
            listed = ", ".join(map(str, members[:10])) + (", …" if len(members) > 10 else "")
            logger.warning(
                "%d member(s) diverged in generation %d and rank last: %s",
                *(len(members), generation, listed),
            )

    def _give_up(self, generation: int, failed: Mapping[int, str]) -> NoReturn:
        self._record.flush()
        raise RunError(_all_lost(generation, failed, self._job.path))

    def _is_due(self, progress: Progress) -> bool:
        every, lasting = self._job.plan.checkpoint.every, self._job.plan.checkpoint.keep_every
        if lasting and progress.generation % lasting == 0:
            return True
        if every == "auto":
            return self._checkpoint_cadence.is_due()
        return progress.generation % every == 0

    def _save(self, state: State, progress: Progress, is_ending: bool, checkpoint: bool) -> None:
        # A lost one could push out the last sound one.
        if checkpoint and (not progress.is_lost or self._end(progress)):
            if not is_ending:
                self._before_ending = progress.generation
            with self._checkpoint_cadence.timing():
                # The tables first: a checkpoint is of no use without the rows that led to it.
                self._record.flush()
                self._checkpoints.save(state, progress, kept=self._before_ending)
                self._record.commit(progress.generation, progress.env_steps, progress.scoring_steps)
                self._finalists.note_checkpoint(self._before_ending)
        elif self._table_cadence.is_due():
            with self._table_cadence.timing():
                self._record.flush()

    def _finish(self, state: State, progress: Progress, stopped_by: str) -> None:
        if progress.is_lost and not self._finalists.wanted():
            self._give_up(progress.generation, {})
        chosen, policy = self._finalists.champion(state, progress)
        hosts.wait_for_all()  # to have read the finalists
        self._record.finish(chosen, policy, stopped_by)
        self._finalists.note_checkpoint(self._before_ending)

    def _evaluate_fittest(self, state: State, progress: Progress) -> None:
        population, member = self._job.population, int(best(progress.merit))
        weights = population.policy(state, member, int(progress.policy_index[member]))
        when = Purpose.EVALUATION, progress.generation
        episodes = population.score(weights, self._job.plan.eval.episodes, *when)
        self._record.append(layout.EVALUATIONS, rows.evaluation(episodes, member, progress))

    @contextlib.contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            status = (
                "interrupted" if isinstance(error, Interrupted | KeyboardInterrupt) else "failed"
            )
            kind = "" if isinstance(error, RunError | Interrupted) else f"{type(error).__name__}: "
            # On a full disk this fails too, and must not hide the first error.
            with contextlib.suppress(OSError):
                self._record.stop(status, without_secrets(f"{kind}{error}").removesuffix(": "))
            raise


def _check_can_end(plan: Plan, before: Progress, progress: Progress) -> None:
    only_steps = plan.stop.env_steps and not (plan.generations or plan.stop.seconds)
    if only_steps and progress.env_steps == before.env_steps:
        raise RunError(
            f"stop.env_steps: the learner counted no steps in generation {progress.generation}, so "
            f"this budget would never be spent. Have it report the metric env_steps, or set "
            f"generations or stop.seconds."
        )


def _all_lost(generation: int, failed: Mapping[int, str], path: Path) -> str:
    if not failed:
        return (
            f"every member diverged in generation {generation}: no fitness is finite. Check the "
            f"environment for NaN, or lower the learning rate. The record is in {path}."
        )
    return (
        f"every member has failed by generation {generation}. The record is in {path}. "
        f"Member {min(failed)}:\n{failed[min(failed)]}"
    )


def _scored(plan: Plan, before: Progress, outcome: Outcome) -> Progress:
    """One generation on, with nothing decided yet."""
    points, scoring_steps = before.decision.points, rows.scoring_steps(outcome)
    return Progress(
        generation=before.generation + 1,
        env_steps=before.env_steps + rows.training_steps(outcome.metrics) + scoring_steps,
        scoring_steps=before.scoring_steps + scoring_steps,
        ids=next_ids(before.ids, before.decision.parent),
        points=points,
        fitness=rows.fitness(outcome),
        policy_index=outcome.policy_index,
        decision=Decision.unchanged(points),
        scheduler_state=before.scheduler_state,
        violation=rows.violation(outcome.episodes, plan.constraints),
    )


def _decided(
    job: Job, scored: Progress, outcome: Outcome, levels: Values, began: Standing, now: Standing
) -> Progress:
    plan, scheduler, state = job.plan, job.scheduler, scored.scheduler_state
    update = scheduler.warm_up if now.generation <= plan.warmup_generations else scheduler.update
    if job.follows_budget:
        spent = plan.spent(now)
        parts = len(scored.ids) * (1 if plan.scoring_share else outcome.blocks or 1)
        cost = (spent - plan.spent(began)) / parts
        trained = rows.training_fitness(outcome.metrics, job.config["fitness"])
        trained = None if job.league else trained  # against opponents that improve too
        if any((level < 1).any() for level in levels.values()):
            # Training is on an easier task, and the scores may not rise until it has become hard.
            trained, update = None, scheduler.warm_up if len(scored.ids) == 1 else update
        state = state | {SPENT: np.array(spent), COST: np.array(cost)}
        state |= {} if trained is None else {TRAINED: trained}
    elif scored.is_lost:
        update = no_op
    rng = host_rng(plan.seed, Purpose.SCHEDULER, now.generation)
    state = state if scored.violation is None else state | {VIOLATION: scored.violation}
    scores = _merit_by_episode(scored, outcome) if scheduler.per_episode else scored.merit
    state, decision = update(rng, state, scored.points, scores, now.generation)
    return dataclasses.replace(scored, decision=decision, scheduler_state=state)


def _merit_by_episode(scored: Progress, outcome: Outcome) -> np.ndarray:
    scores, merit = np.array(scores_of(outcome.episodes), float), scored.merit
    is_lowered = merit < scored.fitness
    scores[is_lowered] += (merit[is_lowered] - scored.fitness[is_lowered])[:, None]
    return scores


# When to write to disk


_WAIT_PER_COST = 20


class Cadence:
    """Due at first, then after `seconds`, or later if the work would take over 5% of the time."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._next = 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        ended = time.monotonic()
        self._next = ended + max(self._seconds, _WAIT_PER_COST * (ended - started))
