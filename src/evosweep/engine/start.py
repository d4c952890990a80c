"""Where an attempt starts: from nothing, or from the newest checkpoint that can be used."""

import dataclasses
import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evosweep.core.keys import Purpose, host_rng
from evosweep.core.plan import Standing
from evosweep.core.scheduler import Decision, first_points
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
    has_ended = progress.generation == job.plan.generations
    doubts = [] if has_ended else list(_why_inexact(job, run, state, progress))
    if doubts:
        logger.warning("This resume is not exact: %s.", "; ".join(doubts))
    return Start(state, progress, standing, exact=not (doubts or job.comparison.differences))


def _why_inexact(job: Job, run: Run, state: State, progress: Progress) -> Iterator[str]:
    *_, saved_by = (a for a in run.manifest["attempts"] if a["resumed_from"] < progress.generation)
    yield from changes_since(saved_by, job.layout.describe(), job.numerics(), job.code.libraries)
    if not job.population.is_whole(state):
        yield (
            "the checkpoint holds no replay buffer (checkpoint.replay_buffer=false), so a random "
            "policy refills it"
        )
    if job.plan.anneal_seconds:
        yield "annealing follows the clock"
    if not job.population.repeats_itself(state):
        yield (
            "the simulator's episodes may depend on more than their seeds, and those under way "
            "that cannot be replayed begin anew"
            if job.learner
            else "no trial has shown that a loaded member trains on as its original does"
        )
    elif not job.comparison.is_checked:
        yield "no trace or trial has shown that all its code does as it did"


def _first_start(job: Job) -> Start:
    return Start(None, _first_progress(job), exact=job.population.repeats_itself(None))


def _first_progress(job: Job) -> Progress:
    size = job.plan.population
    scheduler_state, points = first_points(
        job.scheduler, host_rng(job.plan.seed, Purpose.SCHEDULER, 0), size
    )
    unscored, contender = np.full(size, np.nan), np.zeros(size, int)
    return Progress(0, 0, points, unscored, contender, Decision.unchanged(points), scheduler_state)
