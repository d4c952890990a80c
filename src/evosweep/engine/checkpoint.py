"""A run's checkpoints, and where an attempt starts: from the newest that is whole, or anew."""

import dataclasses
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evosweep.core.errors import RunError
from evosweep.core.keys import Purpose, host_rng
from evosweep.core.plan import Standing
from evosweep.core.scheduler import Decision, first_points
from evosweep.engine import hosts, migrations
from evosweep.engine.job import Job
from evosweep.engine.population import DamagedCheckpoint, Population, Progress, State
from evosweep.record import layout
from evosweep.record.identity import changes_since
from evosweep.record.reader import Run, champion_generation, load_run
from evosweep.record.standings import standings

logger = logging.getLogger(__name__)


class Checkpoints:
    """One folder for each generation that was saved, named by its number."""

    def __init__(self, folder: Path, population: Population, keep: int) -> None:
        self._folder, self._population, self._keep = folder, population, keep

    def save(self, state: State, progress: Progress) -> None:
        self._population.save(self._folder / str(progress.generation), state, progress.to_json())
        if hosts.is_first():
            for generation in self._generations()[self._keep :]:
                # Renamed first, so that a kill cannot leave half of it under its number.
                shutil.rmtree(self._move(generation, f"{generation}.old-tmp"))

    def restore(self, at_most: int) -> tuple[State, Progress] | None:
        """The newest checkpoint that is not damaged, up to a generation. Nothing is written."""
        for generation in self._generations():
            if generation <= at_most and (restored := self._restore(generation)):
                return restored
        return None

    def clear_after(self, generation: int) -> None:
        """Frees the names of checkpoints that could not be used, and deletes unfinished saves."""
        if hosts.is_first():
            self._folder.mkdir(exist_ok=True)
            for unfinished in self._folder.glob("[0-9]*-tmp*"):
                shutil.rmtree(unfinished)
            for later in self._generations():
                if later > generation:
                    self._move(later, f"unusable-{later}.old")
        hosts.wait_for_all()

    def _generations(self) -> list[int]:
        """Newest first."""
        names = [path.name for path in self._folder.iterdir()] if self._folder.exists() else []
        return sorted(map(int, filter(str.isdecimal, names)), reverse=True)

    def _move(self, generation: int, name: str) -> Path:
        shutil.rmtree(self._folder / name, ignore_errors=True)
        return (self._folder / str(generation)).rename(self._folder / name)

    def _restore(self, generation: int) -> tuple[State, Progress] | None:
        folder = self._folder / str(generation)
        try:
            state, progress = self._restore_or_confirm_damage(folder)
        except DamagedCheckpoint as error:
            logger.warning("Checkpoint %s is damaged: %s", folder, _cause(error))
            return None
        except Exception as error:  # such as a file system that is away, or too little memory
            raise RunError(
                f"checkpoint {folder} could not be read: {_cause(error)}. Nothing was changed. "
                f"Try again, or delete that folder to go on from an earlier one."
            ) from error
        if migrations.is_format_1(progress):
            progress = migrations.progress_to_2(progress)
        return state, Progress.from_json(progress)

    def _restore_or_confirm_damage(self, folder: Path) -> tuple[State, dict]:
        """Libraries report a file that they may not open as missing, so all are read here too."""
        try:
            return self._population.restore(folder)
        except DamagedCheckpoint:
            _read_through(folder)
            return self._population.restore(folder)


def _read_through(path: Path) -> None:
    if path.is_dir():
        for inner in path.iterdir():
            _read_through(inner)
        return
    with path.open("rb") as file:
        while file.read(2**20):
            pass


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0][:200].rstrip(".") or type(error).__name__


# Where an attempt starts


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
    if run is None:
        return _first_start(job)
    recorded = 0 if run.members.empty else int(run.members["generation"].max())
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
    unscored, policy_index = np.full(size, np.nan), np.zeros(size, int)
    return Progress(
        0, 0, points, unscored, policy_index, Decision.unchanged(points), scheduler_state
    )
