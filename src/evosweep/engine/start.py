"""Where an attempt starts: from nothing, or from the newest checkpoint that can be used."""

import dataclasses
import logging
from typing import NamedTuple

import numpy as np

from evosweep.core.keys import Purpose, host_rng
from evosweep.core.scheduler import Decision, first_points
from evosweep.core.stopping import Standing
from evosweep.engine.checkpoint import Checkpoints
from evosweep.engine.job import Job
from evosweep.engine.population import State
from evosweep.engine.progress import Progress
from evosweep.record import layout
from evosweep.record.provenance import changes_since
from evosweep.record.reader import Run, champion_generation, load_run
from evosweep.record.standings import standings

logger = logging.getLogger(__name__)


class Start(NamedTuple):
    state: State | None  # none until the population has been initialized
    progress: Progress
    standing: Standing = Standing()
    exact: bool = True  # whether the run goes on bit for bit as if it had never stopped


def checkpoints_of(job: Job) -> Checkpoints:
    keep = job.plan.checkpoint.keep
    if keep == "auto":
        keep = 1 if job.learner is None else 2
    return Checkpoints(job.path / layout.CHECKPOINTS, job.population, keep)


def find_start(job: Job) -> Start:
    """It only reads, so an error here leaves the run as it was."""
    run = load_run(job.path) if (job.path / layout.MANIFEST).exists() else None
    if run is None or run.members.empty:
        return _first_start(job)
    recorded = int(run.members["generation"].max())
    restored = checkpoints_of(job).restore(at_most=min(recorded, job.plan.most_generations))
    if restored is None:
        logger.warning("%s has no checkpoint to resume from, so it starts again.", job.path)
        return _first_start(job)

    state, progress = restored
    logger.info("Resuming after generation %d, %s.", progress.generation, job.comparison.grounds)
    rows = run.members[run.members["generation"] == progress.generation]
    progress = dataclasses.replace(
        progress,
        scoring_steps=int(rows["scoring_steps"].iloc[0]),
        # A run that did finish there is now being asked to go on.
        ended_by_callback=progress.ended_by_callback
        and champion_generation(run) < progress.generation,
    )
    *_, standing = standings(run, progress.generation)
    exact = progress.generation == job.plan.generations or _is_exact(job, run, state, progress)
    return Start(state, progress, standing, exact)


def _is_exact(job: Job, run: Run, state: State, progress: Progress) -> bool:
    *_, saved_by = (a for a in run.manifest["attempts"] if a["resumed_from"] < progress.generation)
    if changes := changes_since(
        saved_by, job.layout.describe(), job.numerics(), job.code.libraries
    ):
        logger.info("Results may differ from an unbroken run's: %s.", "; ".join(changes))
    if not (whole := job.population.is_whole(state)):
        logger.warning(
            "The checkpoint holds no replay buffer (checkpoint.replay_buffer=false). It is "
            "refilled by a random policy, so this resume is no longer exact."
        )
    repeats = job.population.repeats_itself(state)
    if not repeats and job.learner is not None:  # a trainer's check gives its own reason
        logger.warning(
            "The simulator's episodes may depend on more than their seeds, so this resume is not "
            "exact. Those under way that cannot be replayed begin anew."
        )
    return whole and repeats and not changes and job.comparison.is_checked


def _first_start(job: Job) -> Start:
    repeats = job.learner is not None or job.population.repeats_itself(None)
    return Start(None, _first_progress(job), exact=repeats)


def _first_progress(job: Job) -> Progress:
    size = job.plan.population
    scheduler_state, points = first_points(
        job.scheduler, host_rng(job.plan.seed, Purpose.SCHEDULER, 0), size
    )
    unscored, contender = np.full(size, np.nan), np.zeros(size, int)
    return Progress(0, 0, points, unscored, contender, Decision.unchanged(points), scheduler_state)
