"""How a fork begins: from its parent's checkpoint, with a decision that comes from the user."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from evosweep.core.errors import InputError
from evosweep.core.keys import Purpose, host_rng
from evosweep.core.nested import lies_in
from evosweep.core.ranking import best_first
from evosweep.core.scheduler import NEW, UNTRAINED, first_points
from evosweep.core.variation import LEVEL
from evosweep.engine import curriculum, migrations
from evosweep.engine.job import Job
from evosweep.engine.population import DamagedCheckpoint, IncompatibleCheckpoint, Progress, State
from evosweep.record import forks
from evosweep.record.identity import Code, compare
from evosweep.record.reader import Run

REASON = "the run was forked"

# What a score depends on.
_GOAL = ("fitness", "constraints", "metrics", "scoring", "randomize", "env", "learner.params")


def take_over(job: Job) -> tuple[Run, State, Progress]:
    """The parent as the fork's record will name it, and the members. Nothing is written."""
    fork = job.plan.fork
    parent, generation = forks.parent_of(fork), fork.generation or 0
    folder = fork.saved_in / str(generation)
    if not folder.is_dir():
        raise forks.no_checkpoint(fork, generation)
    if forks.digest_at(parent, generation) != fork.digest:
        raise InputError(f"fork.run: {parent.path} no longer holds the run that this one forks.")

    changes = forks.changes(parent.config, job.config)
    changes = changes or compare(Code.of(parent.manifest), job.code).changes
    try:
        state, progress = _members(job, parent, folder, is_changed=bool(changes))
    except DamagedCheckpoint as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"fork.generation: checkpoint {folder} is damaged: {cause}") from None
    except IncompatibleCheckpoint as error:
        keys = forks.changed_keys(parent.config, job.config)
        suspects = [key for key in keys if lies_in(key, "learner", "env")] or ["fork.run"]
        raise InputError(
            f"{', '.join(suspects)}: the members of {parent.path} do not carry over: {error}"
        ) from None
    progress = dataclasses.replace(progress, ended_by_callback=False)
    return forks.as_parent(parent, generation, changes), state, progress


def _members(job: Job, parent: Run, folder: Path, is_changed: bool) -> tuple[State, Progress]:
    if not is_changed:
        state, stored = job.population.restore(folder)
        return state, Progress.from_json(migrations.as_today(stored))
    hp = job.hyperparameters(np.full((1, len(job.scheduler.space)), 0.5))
    state, stored, steps = job.population.take_over(folder, hp, job.plan.fork.replay_buffer)
    progress = _decided_anew(job, parent, Progress.from_json(migrations.as_today(stored)))
    levels = curriculum.at_fork(parent, progress)
    levels = {k: x for k, x in levels.items() if k.removeprefix(LEVEL) in job.plan.curriculum}
    return state, dataclasses.replace(progress, env_steps=progress.env_steps + steps, levels=levels)


def _decided_anew(job: Job, parent: Run, before: Progress) -> Progress:
    """The scheduler begins anew. The parent's last decision stands, as far as it can."""
    rng = host_rng(job.plan.seed, Purpose.FORK, before.generation)
    state, drawn = first_points(job.scheduler, rng, job.first_size)
    decided, space = before.decision, job.scheduler.space
    rows, ranks = resized(decided.parent, before.merit, len(drawn))
    decision = decided.select(rows, REASON)._replace(points=drawn[ranks])
    decision.hp_parent[ranks >= len(decided.parent)] = NEW

    old, (_, values) = parent.config["space"], forks.members_at(parent, before.generation)
    for column, (name, dimension) in enumerate(space.items()):
        if name in old and old[name] == job.config["space"].get(name):
            kept, keeps = decided.points[rows, list(old).index(name)], ranks < len(decided.parent)
        elif name in values:  # one that was fixed is spread over its range, but for the fittest
            kept = dimension.encode(values[name][decision.hp_parent])
            keeps = (decision.hp_parent != NEW) & ~np.isnan(kept) & ((name in old) | (ranks == 0))
        else:
            continue
        decision.points[keeps, column] = kept[keeps]
    if job.config["scheduler"]["name"] == "replay":
        given = decision.points, before.fitness[decision.parent], before.generation
        decision = decision._replace(points=job.scheduler.update(rng, state, *given)[1].points)

    if UNTRAINED in state and _scores_alike(forks.changed_keys(parent.config, job.config)):
        state = state | {UNTRAINED: np.array(forks.untrained_fitness(parent))}
    # No rows of the fork have these points, which only need its space's shape.
    points = np.resize(decision.points, (len(before.ids), len(space)))
    return dataclasses.replace(before, points=points, decision=decision, scheduler_state=state)


def resized(parent: np.ndarray, fitness: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Which rows of a decision go on, and their ranks. A row is as fit as its parent was.

    The fittest are the last to be dropped, and the first to be cloned.
    """
    order = best_first(np.where(parent == NEW, np.nan, fitness[parent]))
    if size == len(parent):
        return np.arange(size), np.argsort(order)
    has_trained = np.isfinite(fitness[parent[order]]) & (parent[order] != NEW)
    clones = np.resize(order[: max(has_trained.sum(), 1)], max(size - len(parent), 0))
    return np.append(order[:size], clones), np.arange(size)


def _scores_alike(changed_keys: Sequence[str]) -> bool:
    return not any(lies_in(key, *_GOAL) for key in changed_keys)
