"""Trial runs of a trainer, which find before training what would spoil it without any error.

A trial trains a new instance briefly, and notes all that can be seen of it. Only what comes out the
same when a trial is repeated counts as evidence, so a clock among the metrics accuses nobody.
"""

import contextlib
import logging
import shutil
import uuid
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evosweep.core.errors import InputError
from evosweep.core.plan import Plan
from evosweep.core.space import Choices, Dimension, Labels, Space
from evosweep.engine.hosted.checkpoints import digests
from evosweep.engine.hosted.team import Host, Origin, Team
from evosweep.workers import Failure

logger = logging.getLogger(__name__)

Hp = Mapping[str, Any]

Calls = list[int]
"""The `steps` of each call of `train` in a trial."""

Seen = dict[str, str]
"""What a trial showed, by a name for people. As text, in which NaN equals NaN."""

_TRIAL, _SCORE, _FILES = "trial", "the score", "what is saved"
_FEW_STEPS = 2
_INIT_SEED, _TRAIN_SEED, _LATER_SEED, _SCORE_SEED = 1, 2, 3, 4
_OPT_OUT = "If that is as it should be, set trainer.check=false."


def trial(team: Team, hp: Hp) -> Seen:
    """What one step of a new instance shows both times. Nothing, if its score does not repeat."""

    def one_step(host: Host) -> Seen:
        host.make(_TRIAL, Origin(_INIT_SEED, hp))
        metrics = host.train(_TRIAL, _TRAIN_SEED, hp, 1)
        seen = {f"the metric {name}": repr(value) for name, value in metrics.items()}
        seen[_SCORE] = repr(host.score(_TRIAL, _SCORE_SEED, 2))
        host.drop(_TRIAL)
        return seen

    try:
        first, second = team.twice(one_step)
    except (Failure, InputError):
        return {}
    steady = _same(first, second)
    return {what: first[what] for what in sorted(steady)} if _SCORE in steady else {}


def check(team: Team, plan: Plan, space: Space, defaults: Hp) -> bool:
    """Whether saving, loading and training on were seen to repeat. A mistake is an `InputError`.

    Args:
        defaults: The value of each hyperparameter that is fixed, and the default of each other.
    """
    hp = {**defaults, **{name: _nearest(dim, defaults[name]) for name, dim in space.items()}}
    trials = _Trials(team, plan)
    try:
        repeats = trials.check_load(hp)
        trials.check_effects(hp, space)
        return repeats
    except Failure as failure:  # with other values it may work, and else training will say so
        cause = str(failure).splitlines()[-1]
        logger.warning("The trainer could not be checked, since a trial failed: %s", cause)
        return False
    finally:
        shutil.rmtree(trials.folder, ignore_errors=True)


class _Trials:
    def __init__(self, team: Team, plan: Plan) -> None:
        self._team, self._plan, self.folder = team, plan, team.scratch / "trials"
        self._few_steps = min(_FEW_STEPS, plan.steps_per_generation)

    def check_load(self, hp: Hp) -> bool:
        """A copy must score as its original does, and then train as its original does."""
        (kept, copied), (kept_again, copied_again) = self._team.share_out(
            [partial(self._original_and_copy, hp)] * 2
        )
        repeated = _same(kept, kept_again)
        steady = repeated & _same(copied, copied_again)
        # Even where training is not deterministic, scoring one instance twice may be.
        pairs = (kept, copied), (kept_again, copied_again)
        if all(a["first"] == a["second"] != b["first"] == b["second"] for a, b in pairs):
            raise InputError(
                f"learner.factory: load does not restore what save wrote. A trained member scored "
                f"{kept['first']:.60}, and a new instance that loaded it scored "
                f"{copied['first']:.60} with the same seed. {_OPT_OUT}"
            )
        if not {"first", "second", _SCORE} <= repeated:
            logger.warning(
                "The trainer gave two results for the same seeds, so a resumed run will not be "
                "exact, and some mistakes cannot be found. Seed all that is random from `seed`."
            )
            return False
        if differing := sorted(steady - _same(kept, copied) - {"first", "second", _FILES}):
            raise InputError(
                f"learner.factory: load does not restore all that training depends on. A member "
                f"and a new instance that loaded it trained on alike, and then differed in "
                f"{differing[0]}. Is an optimizer, a counter or a random generator left out of "
                f"save or load? {_OPT_OUT}"
            )
        return True

    def check_effects(self, hp: Hp, space: Space) -> None:
        """A brief trial clears most names. The others get every chance before they are refused."""
        ends = {name: _ends(dim) for name, dim in space.items() if len(_ends(dim)) > 1}
        for name in self._without_effect(hp, ends, [self._few_steps]):
            # Such as a momentum, which only one of the optimizers takes.
            others = [(k, dim) for k, dim in space.items() if k != name and isinstance(dim, Labels)]
            settings = [hp, *({**hp, k: x} for k, dim in others for x in _ends(dim) if x != hp[k])]
            steps = [self._plan.steps_per_generation] * 2  # and it shows only from the second step
            if all(self._without_effect(each, {name: ends[name]}, steps) for each in settings):
                raise InputError(
                    f"space.{name}: it has no effect. Two generations of training gave the same "
                    f"result with {' and with '.join(map(repr, ends[name]))}. Read hp['{name}'] "
                    f"in every call of train, and not only in __init__. {_OPT_OUT}"
                )

    def _without_effect(self, hp: Hp, ends: Mapping[str, list[Any]], steps: Calls) -> list[str]:
        """The names for which all these values give the same result."""
        if not ends:
            return []
        changes = [(name, value) for name, values in ends.items() for value in values]
        tasks = [partial(self._trained, hp, steps, {})] * 2
        tasks += [partial(self._changed, hp, steps, *change) for change in changes]
        usual, again, *changed = self._team.share_out(tasks)
        if _SCORE not in (steady := _same(usual, again)):
            return []
        seen = dict(zip(changes, changed, strict=True))

        def has_effect(name: str) -> bool:
            for what in steady:
                shown = [seen[name, value].get(what) for value in ends[name]]
                # A metric that only reports the value does not show that it was used.
                if len(set(shown)) > 1 and not _repeats(shown, ends[name]):
                    return True
            return False

        return [name for name in ends if not has_effect(name)]

    def _original_and_copy(self, hp: Hp, host: Host) -> tuple[Seen, Seen]:
        def from_here_on() -> Seen:
            scores = {name: self._score(host) for name in ("first", "second")}
            return scores | self._train(host, _LATER_SEED, hp, [self._few_steps])

        host.make(_TRIAL, Origin(_INIT_SEED, hp))
        host.train(_TRIAL, _TRAIN_SEED, hp, self._few_steps)
        with self._saved(host) as folder:
            kept = from_here_on()
            host.make(_TRIAL, Origin(_INIT_SEED, hp), folder)
            copied = from_here_on()
        host.drop(_TRIAL)
        return kept, copied

    def _changed(self, hp: Hp, steps: Calls, name: str, value: Any, host: Host) -> Seen:
        """`__init__` gets the usual value, as does a member whose values change later."""
        try:
            return self._trained(hp, steps, {name: value}, host)
        except Failure as failure:  # which is an effect too
            return {_SCORE: f"{value!r}: {failure}"}

    def _trained(self, hp: Hp, steps: Calls, change: Hp, host: Host) -> Seen:
        host.make(_TRIAL, Origin(_INIT_SEED, hp))
        seen = self._train(host, _TRAIN_SEED, {**hp, **change}, steps)
        host.drop(_TRIAL)
        return seen

    def _train(self, host: Host, seed: int, hp: Hp, steps: Calls) -> Seen:
        *_, metrics = (host.train(_TRIAL, seed + call, hp, n) for call, n in enumerate(steps))
        seen = {f"the metric {name}": repr(value) for name, value in metrics.items()}
        seen[_SCORE] = self._score(host)
        with self._saved(host) as folder:
            return seen | {_FILES: repr(digests(folder))}

    def _score(self, host: Host) -> str:
        return repr(host.score(_TRIAL, _SCORE_SEED, self._plan.fitness_episodes))

    @contextlib.contextmanager
    def _saved(self, host: Host) -> Iterator[Path]:
        host.save(_TRIAL, folder := self.folder / uuid.uuid4().hex)
        yield folder
        shutil.rmtree(folder)


def _same(one: Seen, other: Seen) -> set[str]:
    return {what for what, _ in one.items() & other.items()}


def _repeats(shown: list[str | None], values: list[Any]) -> bool:
    return shown == [None if isinstance(x, str) else repr(float(x)) for x in values]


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
