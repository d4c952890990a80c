"""Trial runs of a trainer, which find before training what would spoil it without any error.

A trial trains a new instance briefly, and notes all that can be seen of it. Only what comes out the
same when a trial is repeated counts as evidence, so a clock among the metrics accuses nobody.
"""

import contextlib
import logging
import shutil
import uuid
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from evosweep.core.errors import InputError
from evosweep.core.goal import Goal
from evosweep.core.plan import Plan
from evosweep.core.space import Choices, Dimension, Labels, Space
from evosweep.engine.hosted.pool import Host, Origin, WorkerPool
from evosweep.engine.hosted.population import digests, episodes_of
from evosweep.engine.hosted.trainers import Scores
from evosweep.workers import Failure

logger = logging.getLogger(__name__)

Hp = Mapping[str, Any]

Seen = dict[str, str]
"""What a trial showed, by a name for people. As text, in which NaN equals NaN."""

_TRIAL, _SCORE, _FILES = "trial", "the score", "what is saved"
_FIRST, _SECOND, _FIRST_FILES = "the first score", "the same again", "what is saved at first"
_FEW_STEPS = 2
_INIT_SEED, _TRAIN_SEED, _LATER_SEED, _SCORE_SEED, _LAST_SEED = 1, 2, 3, 4, 5
_OPT_OUT = "If that is as it should be, set trainer.check=false."


def _first_step(host: Host, hp: Hp) -> Any:
    """Makes a new instance, and gives the metrics of its first step."""
    host.make(_TRIAL, Origin(_INIT_SEED, hp))
    return host.train(_TRIAL, _TRAIN_SEED, hp, 1)


def trial(workers: WorkerPool, hp: Hp) -> Seen:
    """What one step of a new instance shows both times. Nothing, if its score does not repeat."""

    def one_step(host: Host) -> Seen:
        metrics = _first_step(host, hp)
        seen = _named(metrics) | {_SCORE: repr(host.score(_TRIAL, _SCORE_SEED, 4))}
        host.drop(_TRIAL)
        return seen

    try:
        first, second = workers.twice(one_step)
    except (Failure, InputError):
        return {}
    steady = _same(first, second)
    return {what: first[what] for what in sorted(steady)} if _SCORE in steady else {}


def uses_gpu(workers: WorkerPool, space: Space, defaults: Hp) -> bool:
    """Whether a new instance does in its first step and score. One that fails is taken to."""

    def one_step(host: Host) -> bool:
        hp = _usual(space, defaults)
        _first_step(host, hp)
        host.score(_TRIAL, _SCORE_SEED, 2)
        return host.uses_gpu()

    with contextlib.suppress(Failure), contextlib.closing(workers):
        return workers.share_out([one_step])[0]
    return True


def check_names(workers: WorkerPool, goal: Goal, space: Space, defaults: Hp) -> None:
    """The least of `check`: refuses a goal that names metrics which `score` does not give."""
    if goal.named == Goal().named:
        return

    def score(host: Host) -> Scores:
        hp = _usual(space, defaults)
        _first_step(host, hp)
        scores = host.score(_TRIAL, _SCORE_SEED, 2)
        host.drop(_TRIAL)
        return scores

    with contextlib.suppress(Failure):  # with other values it may work
        episodes_of(workers.share_out([score])[0], goal)


def check(workers: WorkerPool, plan: Plan, goal: Goal, space: Space, defaults: Hp) -> bool:
    """Whether saving, loading and training on were seen to repeat. A mistake is an `InputError`.

    Args:
        defaults: The value of each hyperparameter that is fixed, and the default of each other.
    """
    hp = _usual(space, defaults)
    tried = {x: [hp[x], hp[x] * (1 + plan.anneal.get(x, 0)) / 2] for x in plan.scaled}
    tried |= {name: _ends(dimension) for name, dimension in space.items()}
    labels = [name for name, dimension in space.items() if isinstance(dimension, Labels)]
    trials = _Trials(workers, plan, goal)
    try:
        usual, again = workers.share_out([partial(trials.run, hp, {}, trials.few_steps)] * 2)
        repeats = _judge_load(usual, again)
        for name in trials.suspects(hp, tried, usual, again):
            # Such as a momentum, which only one of the optimizers takes.
            others = [{**hp, k: x} for k in labels if k != name for x in tried[k] if x != hp[k]]
            trials.refuse_if_unused(name, tried[name], [hp, *others])
    except Failure as failure:  # with other values it may work, and else training will say so
        cause = str(failure).splitlines()[-1]
        logger.warning("The trainer could not be checked, since a trial failed: %s", cause)
        return False
    finally:
        shutil.rmtree(trials.folder, ignore_errors=True)
    return repeats


class _Pair(NamedTuple):
    """What a member showed as it trained on, and what a new instance did that had loaded it."""

    kept: Seen
    loaded: Seen


class _Trials:
    def __init__(self, workers: WorkerPool, plan: Plan, goal: Goal) -> None:
        self._workers, self._plan, self._goal = workers, plan, goal
        self.folder = workers.scratch / "trials"
        self.few_steps = min(_FEW_STEPS, plan.steps_per_generation)

    def suspects(
        self, hp: Hp, tried: Mapping[str, list[Any]], usual: _Pair, again: _Pair
    ) -> list[str]:
        """A brief trial with one other value clears most names."""
        other = {name: x for name, values in tried.items() for x in values if x != hp[name]}
        if not _is_steady(usual, again):
            return sorted(other.keys() & self._unread(hp, self.few_steps))
        tasks = [partial(self.run, hp, {name: x}, self.few_steps) for name, x in other.items()]
        changed = zip(other, self._workers.share_out(tasks), strict=True)
        return [name for name, pair in changed if _ignoring(usual, again, [pair])]

    def refuse_if_unused(self, name: str, values: list[Any], settings: list[Hp]) -> None:
        """It gets every chance: all its values, in all these settings, for two generations."""
        ignoring, steps = set[str](), 2 * self._plan.steps_per_generation
        for hp in settings:
            changes = [{}, {}, *({name: x} for x in values if x != hp[name])]
            tasks = [partial(self.run, hp, change, steps) for change in changes]
            usual, again, *changed = self._workers.share_out(tasks)
            if _is_steady(usual, again):
                found = _ignoring(usual, again, changed)
            else:
                found = {"kept"} if name in self._unread(hp, steps) else set()
            if not found:
                return
            ignoring |= found
        when, advice = "", ", and not only in __init__ or in the first call"
        if "kept" not in ignoring:
            when, advice = " after load", ", since load may bring back the optimizer's old value"
        raise InputError(
            f"learner.factory: {name} has no effect{when}. For two generations, it made no "
            f"difference whether it was {' or '.join(map(repr, values))}. Apply hp['{name}'] in "
            f"every call of train{advice}. {_OPT_OUT}"
        )

    def run(self, hp: Hp, change: Hp, steps: int, host: Host) -> _Pair:
        """The change comes once a member has trained, as a scheduler's does."""
        saved = self.folder / uuid.uuid4().hex
        try:
            _first_step(host, hp)
            host.save(_TRIAL, saved)
            kept = self._train_on(host, hp, change, steps)
            host.make(_TRIAL, Origin(_INIT_SEED, hp), saved)
            return _Pair(kept, self._train_on(host, hp, change, steps))
        except Failure as failure:
            if not change:
                raise
            return _Pair(*[{_SCORE: f"{change}: {failure}"}] * 2)  # which is an effect too
        finally:
            host.drop(_TRIAL)
            shutil.rmtree(saved, ignore_errors=True)

    def _unread(self, hp: Hp, steps: int) -> set[str]:
        """Where results differ anyway, only a value that is never read is known to be unused."""

        def second_call(host: Host) -> set[str]:
            _first_step(host, hp)
            unread = host.unread(_TRIAL, _LATER_SEED, hp, steps)
            host.drop(_TRIAL)
            return unread

        return self._workers.share_out([second_call])[0]

    def _train_on(self, host: Host, hp: Hp, change: Hp, steps: int) -> Seen:
        seen = {_FIRST_FILES: self._files(host), _FIRST: self._score(host)}
        seen[_SECOND] = self._score(host)
        host.train(_TRIAL, _LATER_SEED, {**hp, **change}, steps)
        seen[_SCORE] = self._score(host)
        # Back at the usual values, a metric or a file that only reports them shows no change.
        metrics = host.train(_TRIAL, _LAST_SEED, hp, 1)
        return seen | _named(metrics) | {_FILES: self._files(host)}

    def _score(self, host: Host) -> str:
        scores = host.score(_TRIAL, _SCORE_SEED, self._plan.fitness_episodes)
        episodes_of(scores, self._goal)  # which refuses a name that they lack
        return repr(scores)

    def _files(self, host: Host) -> str:
        host.save(_TRIAL, folder := self.folder / uuid.uuid4().hex)
        found = digests(folder)
        shutil.rmtree(folder)
        return repr(found)


def _judge_load(usual: _Pair, again: _Pair) -> bool:
    """A copy must score as its original does. Returns whether it then also trains as that does."""
    # Even where training is not deterministic, scoring one instance twice may be.
    if all(a[_FIRST] == a[_SECOND] != b[_FIRST] == b[_SECOND] for a, b in (usual, again)):
        raise InputError(
            f"learner.factory: load does not restore what save wrote. A trained member scored "
            f"{usual.kept[_FIRST]:.60}, and a new instance that loaded it scored "
            f"{usual.loaded[_FIRST]:.60} with the same seed. {_OPT_OUT}"
        )
    repeated = _same(usual.kept, again.kept)
    if not (_is_steady(usual, again) and {_FIRST, _SECOND} <= repeated):
        logger.warning(
            "The trainer gave two results for the same seeds, so the run is not exact, and some "
            "mistakes cannot be found. Seed all that is random from `seed`."
        )
        return False
    differing = repeated - (_same(*usual) & _same(*again))
    if _FIRST_FILES in differing:  # the same content may be pickled in two ways
        differing -= {_FIRST_FILES, _FILES}
    if differing:
        logger.warning(
            "The run is not exact: a member and a new instance that loaded it trained on alike, "
            "and then differed in %s. Is an optimizer, a counter or a random generator left out "
            "of save or load?",
            min(differing),
        )
    return not differing


def _is_steady(usual: _Pair, again: _Pair) -> bool:
    """Whether the same seeds gave the same, by evidence that would have shown a difference."""
    repeated = _same(usual.kept, again.kept)
    # A coarse score may hide one, and files that hold the time of day cannot rule that out.
    is_telling = _FILES in repeated or (
        usual.kept[_SCORE] != usual.kept[_FIRST]
        and usual.kept.keys() - repeated <= {_FIRST_FILES, _FILES}
    )
    return is_telling and _SCORE in repeated


def _ignoring(usual: _Pair, again: _Pair, changed: list[_Pair]) -> set[str]:
    """Which of a pair showed with all the changed values what it shows with the usual ones."""
    found = set()
    for side, one, other, *others in zip(_Pair._fields, usual, again, *changed, strict=True):
        steady = _same(one, other)
        if _SCORE in steady and all(steady <= _same(one, seen) for seen in others):
            found.add(side)
    return found


def _named(metrics: Mapping[str, float]) -> Seen:
    return {f"the metric {name}": repr(value) for name, value in metrics.items()}


def _same(one: Seen, other: Seen) -> set[str]:
    return {what for what, _ in one.items() & other.items()}


def _usual(space: Space, defaults: Hp) -> Hp:
    return {**defaults, **{name: _nearest(dim, defaults[name]) for name, dim in space.items()}}


def _nearest(dimension: Dimension, default: Any) -> Any:
    if isinstance(dimension, Labels) and default not in dimension.choices:
        return dimension.choices[0]
    return np.asarray(dimension.decode(dimension.encode(default))).item()


def _ends(dimension: Dimension) -> list[Any]:
    """The values that are tried: the lowest and the highest, or every label."""
    if isinstance(dimension, Labels):
        return list(dict.fromkeys(dimension.choices))
    if isinstance(dimension, Choices):
        return sorted(set(dimension.extremes))
    return dimension.decode([0, 1]).tolist()
