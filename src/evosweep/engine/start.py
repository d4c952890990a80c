"""Where an attempt starts: from nothing, or from the newest checkpoint that can be used."""

import dataclasses
import logging
from typing import NamedTuple

import jax
import numpy as np

from evosweep.core.keys import Purpose, host_rng
from evosweep.core.scheduler import survive
from evosweep.engine.checkpoint import Checkpoints
from evosweep.engine.job import Job, as_float32
from evosweep.engine.population import PopulationState
from evosweep.engine.progress import Progress
from evosweep.record import layout
from evosweep.record.reader import load_run, read_table

logger = logging.getLogger(__name__)


class Start(NamedTuple):
    state: PopulationState | None  # none until `fill` has made it
    progress: Progress
    exact: bool  # whether the run goes on bit for bit as if it had never stopped


def find_start(job: Job, checkpoints: Checkpoints) -> Start:
    recorded = read_table(job.path / layout.MEMBERS, ["generation"])
    last = 0 if recorded.empty else int(recorded["generation"].max())
    restored = checkpoints.restore(job.abstract_state, at_most=min(last, job.plan.generations))
    if restored is None:
        if last:
            logger.warning("%s has no checkpoint to resume from, so it starts again.", job.path)
        return Start(None, _first_progress(job), exact=True)

    state, progress = restored
    logger.info("Resuming after generation %d.", progress.generation)
    if progress.generation == job.plan.generations:
        return Start(state, progress, exact=True)
    same_layout = load_run(job.path).manifest["devices"] == job.layout.describe()
    if not same_layout:
        logger.info("The devices have changed, so results will differ by rounding.")
    if _lacks_pool(job, state):
        logger.warning(
            "The checkpoint holds no replay buffer (checkpoint.replay_buffer=false). It is "
            "refilled by a random policy, so this resume is no longer exact."
        )
    return Start(state, progress, exact=same_layout and not _lacks_pool(job, state))


def fill(job: Job, start: Start) -> tuple[PopulationState, Progress]:
    """Makes what no checkpoint gave, and counts the environment steps which that takes."""
    state, progress, _ = start
    nothing_to_train = progress.generation == job.plan.generations
    if state is not None and (nothing_to_train or not _lacks_pool(job, state)):
        return state, progress

    hp = as_float32(job.hyperparameters(progress.decision.points))
    fresh, prefill_steps = job.population.init(job.plan.seed, progress.generation, hp)
    state = fresh if state is None else state._replace(pool=fresh.pool)
    return state, dataclasses.replace(progress, env_steps=progress.env_steps + int(prefill_steps))


def _first_progress(job: Job) -> Progress:
    size = job.plan.population
    scheduler_state, points = job.scheduler.init(
        host_rng(job.plan.seed, Purpose.SCHEDULER, 0), size
    )
    unscored, contender = np.full(size, np.nan), np.zeros(size, int)
    return Progress(0, 0, points, unscored, contender, survive(points), scheduler_state)


def _lacks_pool(job: Job, state: PopulationState) -> bool:
    return state.pool is None and bool(jax.tree.leaves(job.abstract_state.pool))
