"""The generation loop: train, score, decide, record."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from evosweep.core.errors import Interrupted, RunError
from evosweep.core.keys import Purpose, host_rng
from evosweep.core.learner import Episodes, Parameters
from evosweep.core.metrics import CANDIDATES, Candidates
from evosweep.core.ranking import champion
from evosweep.core.scheduler import no_op
from evosweep.core.trees import by_path
from evosweep.engine import hosts, rows
from evosweep.engine.cadence import Cadence
from evosweep.engine.checkpoint import Checkpoints
from evosweep.engine.job import Job, as_float32
from evosweep.engine.population import Outcome, PopulationState
from evosweep.engine.progress import Progress
from evosweep.engine.start import fill, find_start
from evosweep.record import layout
from evosweep.record.policy import save_policy
from evosweep.record.writer import Recorder, SilentRecorder

logger = logging.getLogger(__name__)

SECONDS_PER_CHECKPOINT = 10.0
SECONDS_PER_TABLE_WRITE = 1.0


class Attempt:
    """One process's work on a run, from wherever the run stands to its end.

    Making one opens the record, whose lock the caller holds.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._checkpoints = Checkpoints(job.path / layout.CHECKPOINTS, job.plan.checkpoint)
        self._checkpoint_cadence = Cadence(SECONDS_PER_CHECKPOINT)
        self._table_cadence = Cadence(SECONDS_PER_TABLE_WRITE)
        self._start = find_start(job, self._checkpoints)
        self.first_generation = self._start.progress.generation + 1
        hosts.wait_for_all()  # to have read the record, which now changes
        self._record = Recorder(job.path) if hosts.is_first() else SilentRecorder(job.path)
        self._record.begin(
            job.config,
            name=job.name,
            fingerprint=job.fingerprint,
            devices=job.layout.describe(),
            generation=self._start.progress.generation,
            env_steps=self._start.progress.env_steps,
            exact=self._start.exact,
        )
        self._checkpoints.set_aside_after(self._start.progress.generation)

    def run(self, show: Callable[[Progress], None], stop: Callable[[], int] = lambda: 0) -> None:
        """Trains to the last generation, calling `show` after each, and saves the champion.

        Once `stop` gives a signal's number in any process, the generation at hand is
        checkpointed and `Interrupted` is raised.
        """
        with (
            contextlib.closing(self._checkpoints),
            self._recording_failure(),
            hosts.noticing_loss(),
        ):
            state, progress = fill(self._job, self._start)
            while progress.generation < self._job.plan.generations:
                state, progress = self._generation(state, progress)
                # Each process has its own clock and signals, and all must act alike.
                due, signal = hosts.gather(self._is_due(progress), stop()).max(0).tolist()
                self._save(state, progress, checkpoint=bool(due or signal))
                show(progress)
                if signal and progress.generation < self._job.plan.generations:
                    raise Interrupted(signal)
            self._finish(state, progress)

    def _generation(
        self, state: PopulationState, before: Progress
    ) -> tuple[PopulationState, Progress]:
        job, generation, started = self._job, before.generation + 1, time.perf_counter()
        hp = job.hyperparameters(before.decision.points)
        parent = before.decision.parent.astype(np.int32)
        state, outcome = job.population.generation(
            state, job.plan.seed, generation, parent, as_float32(hp)
        )
        outcome = jax.device_get(outcome)
        progress = _decide(job, before, outcome)

        self._record.append(layout.MEMBERS, rows.members(outcome, before.decision, hp, progress))
        if isinstance(played := outcome.metrics.get(CANDIDATES), Candidates):
            self._record.append(layout.CANDIDATES, rows.candidates(played, generation))
        timing = {"seconds": [time.perf_counter() - started], "ended": [time.time()]}
        self._record.append(layout.TIMINGS, {"generation": [generation], **timing})
        self._report_divergence(before, progress)

        if job.plan.eval.every and generation % job.plan.eval.every == 0:
            member, _, episodes = self._evaluate_fittest(state, progress, Purpose.EVALUATION)
            self._record.append(layout.EVALUATIONS, rows.evaluation(episodes, member, progress))
        return state, progress

    def _report_divergence(self, before: Progress, progress: Progress) -> None:
        diverged = ~np.isfinite(progress.fitness)
        if diverged.all():
            self._record.flush()
            raise RunError(
                f"every member diverged in generation {progress.generation}: no fitness is finite. "
                f"Check the environment for NaN, or lower the learning rate. The record is in "
                f"{self._job.path}."
            )
        known = ~np.isfinite(before.fitness[before.decision.parent]) & (before.generation > 0)
        if members := np.flatnonzero(diverged & ~known).tolist():
            listed = ", ".join(map(str, members[:10])) + (", …" if len(members) > 10 else "")
            logger.warning(
                "%d member(s) diverged in generation %d and rank last: %s",
                *(len(members), progress.generation, listed),
            )

    def _is_due(self, progress: Progress) -> bool:
        every = self._job.plan.checkpoint.every
        due = (
            self._checkpoint_cadence.is_due()
            if every == "auto"
            else progress.generation % every == 0
        )
        return due or progress.generation == self._job.plan.generations

    def _save(self, state: PopulationState, progress: Progress, checkpoint: bool) -> None:
        if checkpoint:
            with self._checkpoint_cadence.timing():
                # The tables first: a checkpoint is of no use without the rows that led to it.
                self._record.flush()
                self._checkpoints.save(state, progress)
                self._record.commit(progress.generation, progress.env_steps)
        elif self._table_cadence.is_due():
            with self._table_cadence.timing():
                self._record.flush()

    def _finish(self, state: PopulationState, progress: Progress) -> None:
        member, parameters, episodes = self._evaluate_fittest(state, progress, Purpose.CHAMPION)
        if not hosts.is_first():
            return
        values = self._job.hyperparameters(progress.points)
        hp = {name: float(per_member[member]) for name, per_member in values.items()}
        save_policy(
            self._job.path / layout.POLICY, by_path(parameters), self._job.learner.description, hp
        )
        chosen: dict[str, Any] = {"member": member, "fitness": float(progress.fitness[member])}
        self._record.finish(chosen | rows.score(episodes) | {"hyperparameters": hp})

    def _evaluate_fittest(
        self, state: PopulationState, progress: Progress, purpose: Purpose
    ) -> tuple[int, Parameters, Episodes]:
        member = champion(progress.fitness)
        who = member, int(progress.contender[member])
        when = self._job.plan.seed, int(purpose), progress.generation
        parameters, episodes = jax.device_get(
            self._job.population.evaluate(state.members, *who, *when)
        )
        return member, parameters, episodes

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
                self._record.stop(status, f"{kind}{error}".removesuffix(": "))
            raise


def _decide(job: Job, before: Progress, outcome: Outcome) -> Progress:
    generation, points = before.generation + 1, before.decision.points
    fitness = rows.fitness(outcome)
    warming_up = generation <= job.plan.warmup_generations
    update = job.scheduler.warm_up if warming_up else job.scheduler.update
    if not np.isfinite(fitness).any():
        update = no_op
    rng = host_rng(job.plan.seed, Purpose.SCHEDULER, generation)
    scheduler_state, decision = update(rng, before.scheduler_state, points, fitness, generation)
    env_steps = before.env_steps + rows.env_steps(outcome)
    return Progress(
        generation, env_steps, points, fitness, outcome.contender, decision, scheduler_state
    )
