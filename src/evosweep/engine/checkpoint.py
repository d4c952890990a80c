"""A run's checkpoints, and where an attempt starts: from the newest that is whole, or anew."""

import dataclasses
import logging
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evosweep.core.errors import RunError
from evosweep.core.keys import Purpose, host_rng
from evosweep.core.plan import Standing
from evosweep.core.scheduler import Decision, first_points
from evosweep.engine import forking, hosts, migrations
from evosweep.engine.job import Job
from evosweep.engine.population import DamagedCheckpoint, Population, Progress, State
from evosweep.record import endings, layout
from evosweep.record.identity import changes_since
from evosweep.record.reader import Run, champion_generation, load_run
from evosweep.record.standings import standings

logger = logging.getLogger(__name__)


class Checkpoints:
    """One folder for each generation that was saved, named by its number."""

    def __init__(
        self, folder: Path, population: Population, keep: int, keep_every: int | None = None
    ) -> None:
        self._folder, self._population = folder, population
        self._keep, self._keep_every = keep, keep_every

    def save(self, state: State, progress: Progress, kept: int = 0) -> None:
        """Deletes those beyond the newest few, but for the lasting ones and that of `kept`."""
        self._population.save(self._folder / str(progress.generation), state, progress.to_json())
        if hosts.is_first():
            lasting = endings.lasting_until(progress.generation, self._keep_every)
            for generation in set(self._generations()[self._keep :]) - {kept, *lasting}:
                # Renamed first, so that a kill cannot leave half of it under its number.
                shutil.rmtree(self._move(generation, f"{generation}.old-tmp"))

    def restore(
        self, at_most: int, differing: Collection[int] = ()
    ) -> tuple[State, Progress] | None:
        """The newest checkpoint that is not damaged, up to a generation. Nothing is written."""
        for generation in endings.best_first(self._generations(), differing):
            if generation <= at_most and (restored := self._restore(generation)):
                return restored
        return None

    def clear_after(self, generation: int, delete: bool = False) -> None:
        """Frees the names of checkpoints that were not used, and deletes unfinished saves."""
        if hosts.is_first():
            self._folder.mkdir(parents=True, exist_ok=True)
            for later in self._generations():
                if later > generation:
                    self._move(later, f"{later}.left-tmp" if delete else f"unusable-{later}.old")
            for unfinished in self._folder.glob("[0-9]*-tmp*"):
                shutil.rmtree(unfinished)
        hosts.wait_for_all()

    def _generations(self) -> list[int]:
        return endings.saved_in(self._folder)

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
        return state, Progress.from_json(migrations.as_today(progress))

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
    doubts: tuple[str, ...] = ()  # why it may not, apart from changes of the code
    goes_back: bool = False  # whether recorded generations are to be trained otherwise
    leaves_ending: bool = False  # whether the record holds an ending for another length
    before_ending: int = 0  # the newest checkpoint that the run's length had no part in
    parent: Run | None = None  # whose record a fork is yet to take over


def checkpoints_of(job: Job) -> Checkpoints:
    keep = job.plan.checkpoint.keep
    if keep == "auto":
        keep = 1 if job.learner is None else 2
    folder = job.path / layout.CHECKPOINTS
    return Checkpoints(folder, job.population, keep, job.plan.checkpoint.keep_every)


def find_start(job: Job) -> Start:
    """It only reads, so an error here leaves the run as it was."""
    run = load_run(job.path) if (job.path / layout.MANIFEST).exists() else None
    if run is None:
        return _first_start(job)
    recorded = 0 if run.members.empty else int(run.members["generation"].max())
    differing = endings.differing(run, job.plan)
    restored = checkpoints_of(job).restore(min(recorded, job.plan.most_generations), differing)
    if restored is None:
        logger.warning("%s has no checkpoint to resume from, so it starts again.", job.path)
        return _first_start(job)._replace(goes_back=bool(differing), leaves_ending=bool(differing))

    state, progress = restored
    generation = progress.generation
    *_, standing = standings(run, generation)
    progress = dataclasses.replace(
        progress,
        scoring_steps=standing.scoring_steps,
        # A run that did finish there is now being asked to go on.
        ended_by_callback=progress.ended_by_callback and not _has_finished_since(run, generation),
    )
    has_ended = generation == job.plan.generations
    doubts = [] if has_ended else list(_why_inexact(job, run, state, progress))
    if (first := min(differing, default=generation + 1)) <= generation:
        doubts.append(
            f"generation {first} was trained for a run of another length, and there is no "
            f"checkpoint before it"
        )
    goes_back = max(differing, default=0) > generation
    return Start(
        *(state, progress, standing),
        exact=not (doubts or job.comparison.differences),
        doubts=tuple(doubts),
        goes_back=goes_back,
        leaves_ending=goes_back or (bool(differing) and run.summary["status"] == "finished"),
        before_ending=endings.saved_before_ending(run, job.path / layout.CHECKPOINTS, generation),
    )


def _attempts_since(run: Run, generation: int) -> list[dict]:
    """From the one that trained the generation, or that took it over from a parent."""
    attempts = run.manifest["attempts"]
    begun_before = (i for i, x in enumerate(attempts) if x["resumed_from"] < generation)
    return list(attempts[max(begun_before, default=0) :])


def _has_finished_since(run: Run, generation: int) -> bool:
    earlier = _attempts_since(run, generation)[:-1]
    return champion_generation(run) >= generation or any(x["status"] == "finished" for x in earlier)


def _why_inexact(job: Job, run: Run, state: State, progress: Progress) -> Iterator[str]:
    plan, saved_by = job.plan, _attempts_since(run, progress.generation)[0]
    yield from changes_since(saved_by, job.layout.describe(), job.numerics(), job.code.libraries)
    if not job.population.is_whole(state):
        yield (
            "the checkpoint holds no replay buffer (checkpoint.replay_buffer=false), so a random "
            "policy refills it"
        )
    if plan.anneal_seconds:
        yield "annealing follows the clock"
    elif plan.has_ending and plan.stop.seconds:
        yield "how the run ends follows the clock"
    if job.follows_budget and plan.stop.seconds:
        yield "the scheduler follows the clock"
    elif job.follows_budget and endings.limits_of(run, saved_by) != plan.limits:
        yield "the scheduler has planned the generations so far for another budget"
    if plan.scoring_share and plan.stop.fitness != run.config["stop"]["fitness"]:
        yield "stop.fitness has changed, which decides when a member is scored on all episodes"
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
    exact = job.population.repeats_itself(None)
    if not job.plan.fork.run:
        return Start(None, _first_progress(job), exact=exact)
    parent, state, progress = forking.take_over(job)
    *_, standing = standings(parent, progress.generation)
    progress = dataclasses.replace(progress, scoring_steps=standing.scoring_steps)
    return Start(state, progress, standing, exact, before_ending=progress.generation, parent=parent)


def _first_progress(job: Job) -> Progress:
    rng = host_rng(job.plan.seed, Purpose.SCHEDULER, 0)
    scheduler_state, points = first_points(job.scheduler, rng, job.first_size)
    size = len(points)
    members = np.arange(size), points, np.full(size, np.nan), np.zeros(size, int)
    return Progress(0, 0, *members, Decision.unchanged(points), scheduler_state)
