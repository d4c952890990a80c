"""The `Population` whose members are instances of a user's `Trainer`.

Every member is saved after each generation. That folder is what a clone loads, what a checkpoint
takes over, and what brings a member back when another one has taken their worker down. So no result
depends on which members share a worker.
"""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evosweep.core.errors import InputError, RunError
from evosweep.core.goal import Goal
from evosweep.core.keys import Purpose, host_seed
from evosweep.core.learner import ENV_STEPS, Episodes, Mean, Metric, Sum
from evosweep.core.plan import Plan
from evosweep.core.ranking import best_first, scores_of
from evosweep.core.scheduler import NEW
from evosweep.core.scores import as_episodes, stacked
from evosweep.engine.hosted.pool import Host, Origin, WorkerPool
from evosweep.engine.hosted.trainers import Scores
from evosweep.engine.population import (
    DamagedCheckpoint,
    IncompatibleCheckpoint,
    Outcome,
    Progress,
    Values,
)
from evosweep.record.files import files_in, write_bytes
from evosweep.record.policy import SavedTrainer
from evosweep.workers import Failure

logger = logging.getLogger(__name__)


# A checkpoint: each member's saved folder, and a JSON file that vouches for them


_INDEX, _MEMBERS = "progress.json", "members"


class Member(NamedTuple):
    """All that it takes to make a member's instance again.

    Attributes:
        hp: What it last trained with.
        saved: What its `save` wrote. `None` before it has trained.
    """

    origin: Origin
    hp: Mapping[str, Any]
    saved: Path | None


Members = list[Member | None]
"""`None` stands for one that has failed, or that nothing needs any more."""


def save_members(
    folder: Path, members: Members, progress: Mapping[str, Any], scratch: Path
) -> Members:
    """Returns the members as they then lie. Their folders move, if they are in `scratch`."""
    unfinished = folder.with_name(f"{folder.name}-tmp")
    (unfinished / _MEMBERS).mkdir(parents=True)
    entries, moved = list[Any](), list[Member | None]()
    for number, member in enumerate(members):
        if member is None or member.saved is None:
            entries.append(None)
            moved.append(None)
            continue
        place = Path(_MEMBERS, str(number))
        # By copying, since a trainer may have saved a link, or may still hold a file open.
        shutil.copytree(member.saved, unfinished / place, copy_function=_copy_to_disk)
        if member.saved.is_relative_to(scratch):
            shutil.rmtree(member.saved)
        files = digests(unfinished / place)
        entries.append({"origin": member.origin, "hp": member.hp, "files": files})
        moved.append(member._replace(saved=folder.absolute() / place))
    index = json.dumps({"progress": progress, "members": entries})  # a fitness may be NaN
    write_bytes(unfinished / _INDEX, index.encode())
    unfinished.rename(folder)
    return moved


def restore_members(folder: Path) -> tuple[Members, dict[str, Any]]:
    """The members' folders stay where they are. No worker is needed."""
    try:
        index = json.loads((folder / _INDEX).read_bytes())
        members = [
            entry and _member(entry, folder.absolute() / _MEMBERS / str(number))
            for number, entry in enumerate(index["members"])
        ]
        return members, index["progress"]
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpoint(f"{_INDEX} cannot be read: {error}") from None


def digests(folder: Path) -> dict[str, str]:
    """Of each file in a folder, by its path there."""

    def digest(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]

    return {name: digest(path) for name, path in files_in(folder).items()}


def _member(entry: Mapping[str, Any], saved: Path) -> Member:
    found = digests(saved)
    if wrong := sorted(found.items() ^ dict(entry["files"]).items()):
        raise DamagedCheckpoint(f"{_MEMBERS}/{saved.name}/{wrong[0][0]} is not as it was saved")
    return Member(Origin(*entry["origin"]), entry["hp"], saved)


def _copy_to_disk(source: str, target: str) -> None:
    """Older checkpoints are deleted next, so this one must outlast a loss of power."""
    shutil.copyfile(source, target)
    with Path(target).open("rb") as file:
        os.fsync(file.fileno())


# The population


_APART = "apart"  # names the instance that is evaluated, so that no member is disturbed


class _Trained(NamedTuple):
    """What became of one member in one generation."""

    member: Member | None = None
    scores: Episodes | None = None
    metrics: Mapping[str, float] = {}
    failure: str | None = None


class HostedPopulation:
    """Its state is `Members`, of which the workers hold the instances.

    Args:
        check: Looks for mistakes in the trainer, and says whether it was seen to resume exactly.
        start_from: A trainer that every member begins as.
    """

    def __init__(
        self,
        workers: WorkerPool,
        plan: Plan,
        goal: Goal,
        check: Callable[[], bool],
        start_from: SavedTrainer | None = None,
    ) -> None:
        self.workers, self.plan, self._goal, self._start_from = workers, plan, goal, start_from
        self._check = cache(check)

    def check(self) -> None:
        """Raises `InputError` for a mistake in the trainer. Call it before anything is written."""
        self._check()

    @property
    def description(self) -> Mapping[str, Any]:
        return {}

    def initialize(
        self, restored: Members | None, generation: int, size: int, hp: Values
    ) -> tuple[Members, int]:
        return restored or [self._new(generation, number, hp) for number in range(size)], 0

    def is_whole(self, restored: Members) -> bool:
        return True

    def repeats_itself(self, restored: Members | None) -> bool:
        return self._check()

    def advance(
        self,
        state: Members,
        generation: int,
        parent: np.ndarray,
        hp: Values,
        to_beat: float,
        blocks: range | None = None,
    ) -> tuple[Members, Outcome]:
        heirs = [set(np.flatnonzero(parent == number).tolist()) for number in range(len(state))]
        numbered = blocks or range(generation, generation + 1)

        def advance_member(number: int, row: int, host: Host) -> _Trained:
            source = self._new(generation, number, hp) if row == NEW else state[row]
            given = source, row == number, _values_of(hp, number)
            result = self._train(generation, numbered, number, *given, host)
            if row != NEW:
                heirs[row].remove(number)
                if not heirs[row]:
                    self._discard(generation - 1, row)
            return result

        for number in set(range(len(state))) - set(parent.tolist()):
            self._discard(generation - 1, number)
        self.workers.drop(range(len(parent), len(state)))
        results = self.workers.share_out(
            [partial(advance_member, *x) for x in enumerate(parent.tolist())]
        )
        outcome = _outcome(results, self.plan.fitness_episodes)
        return [x.member for x in results], outcome._replace(blocks=len(blocks) if blocks else None)

    def policy(self, state: Members, member: int, policy_index: int) -> SavedTrainer:
        chosen = state[member]
        assert chosen and chosen.saved, "a member with a finite fitness has been saved"
        return SavedTrainer(chosen.origin.seed, chosen.hp, chosen.saved)

    def score(self, weights: SavedTrainer, episodes: int, purpose: Purpose, index: int) -> Episodes:
        seed = host_seed(self.plan.seed, purpose, index)

        def score_apart(host: Host) -> Episodes:
            host.make(_APART, Origin(weights.seed, weights.hp), weights.folder)
            scores = host.score(_APART, seed, episodes)
            host.drop(_APART)
            return episodes_of(scores, self._goal)

        try:
            return self.workers.share_out([score_apart])[0]
        except (Failure, InputError) as failure:
            if purpose is Purpose.CHAMPION:
                raise RunError(f"the champion could not be loaded and scored.\n{failure}") from None
            logger.warning("A member could not be loaded and scored.\n%s", failure)
            return _failed(episodes)

    def save(self, folder: Path, state: Members, progress: Mapping[str, Any]) -> None:
        """Of those who have heirs or may be finalists. Their files move, and `state` follows."""
        reached = Progress.from_json(dict(progress))
        fittest = best_first(reached.merit)[: self.plan.champion.finalists]
        needed = {*reached.decision.parent.tolist(), *fittest.tolist()}
        members = [member if number in needed else None for number, member in enumerate(state)]
        state[:] = save_members(folder, members, progress, self.workers.scratch)
        for number in range(len(state)):
            self._discard(reached.generation, number)

    def restore(self, folder: Path) -> tuple[Members, dict[str, Any]]:
        return restore_members(folder)

    def take_over(
        self, folder: Path, hp: Values, with_pool: bool
    ) -> tuple[Members, dict[str, Any], int]:
        def with_all_values(member: Member) -> Member:
            seed, own = member.origin
            return member._replace(origin=Origin(seed, _values_of(hp, 0) | dict(own)))

        stored, progress = restore_members(folder)
        members = [member and with_all_values(member) for member in stored]

        def load_one(host: Host) -> None:
            for member in [*filter(None, members)][:1]:
                host.make(_APART, member.origin, member.saved)
                host.drop(_APART)

        try:
            self.workers.share_out([load_one])
        except Failure as failure:
            raise IncompatibleCheckpoint(f"the trainer cannot load them.\n{failure}") from None
        return members, progress, 0

    def close(self) -> None:
        self.workers.close()

    def _scratch(self, generation: int, number: int) -> Path:
        return self.workers.scratch / f"{generation}-{number}"

    def _discard(self, generation: int, number: int) -> None:
        shutil.rmtree(self._scratch(generation, number), ignore_errors=True)

    def _new(self, generation: int, number: int, hp: Values) -> Member:
        seed = host_seed(self.plan.seed, Purpose.INIT, generation, number)
        seed, _, saved = self._start_from or (seed, None, None)
        own = _values_of(hp, number)
        return Member(Origin(seed, own), own, saved)

    def _train(
        self,
        generation: int,
        blocks: range,
        number: int,
        source: Member | None,
        is_own: bool,
        hp: Mapping[str, Any],
        host: Host,
    ) -> _Trained:
        """One member goes on from `source`, trains, is scored and is saved."""
        plan = self.plan
        if source is None:
            host.drop(number)
            return _Trained()
        # A clone has its parent's seed, in case `__init__` makes something that is never saved.
        origin = source.origin if is_own else Origin(source.origin.seed, hp)
        saved = self._scratch(generation, number)
        try:
            if not (is_own and host.holds(number)):
                host.make(number, origin, source.saved)
            seeds = [host_seed(plan.seed, Purpose.TRAIN, block, number) for block in blocks]
            metrics = [host.train(number, seed, hp, plan.steps_per_generation) for seed in seeds]
            # One seed for all, so that members are compared on the same episodes.
            seed = host_seed(plan.seed, Purpose.FITNESS, generation)
            scores = episodes_of(host.score(number, seed, plan.fitness_episodes), self._goal)
            host.save(number, saved)
        except (Failure, InputError) as failure:
            return _Trained(failure=str(failure))
        return _Trained(Member(origin, hp, saved), scores, _joined(metrics), _unless_finite(scores))


def _joined(blocks: Sequence[Mapping[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for block in blocks for name in block)
    values = {name: [block[name] for block in blocks if name in block] for name in names}
    return {name: sum(x) if name == ENV_STEPS else sum(x) / len(x) for name, x in values.items()}


def _values_of(hp: Values, member: int) -> dict[str, Any]:
    return {name: values[member].item() for name, values in hp.items()}


def _unless_finite(episodes: Episodes) -> str | None:
    scores = scores_of(episodes)
    wrong = scores[~np.isfinite(scores)]
    return f"score returned {wrong[0]}" if len(wrong) else None


def episodes_of(scores: Scores, goal: Goal) -> Episodes:
    if isinstance(scores, dict):
        return as_episodes({name: np.array(x, float) for name, x in scores.items()}, goal)
    return as_episodes(np.array(scores, float), goal)


def _failed(episodes: int) -> Episodes:
    returns: Any = np.full(episodes, np.nan)
    return Episodes(returns)


def _outcome(results: Sequence[_Trained], episodes: int) -> Outcome:
    names = dict.fromkeys(name for result in results for name in result.metrics)
    return Outcome(
        episodes=stacked([result.scores or _failed(episodes) for result in results]),
        policy_index=np.zeros(len(results), int),
        scoring_steps=None,
        metrics={name: _metric(name, results) for name in names},
        failures=[result.failure for result in results],
    )


def _metric(name: str, results: Sequence[_Trained]) -> Metric:
    values = np.array([result.metrics.get(name, 0.0) for result in results])
    if name == ENV_STEPS:
        return Sum(values.astype(np.int64)[:, None])
    return Mean(values, np.array([name in result.metrics for result in results], int))
