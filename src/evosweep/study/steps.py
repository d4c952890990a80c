"""The least work that gives an order its run, and why it is needed."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from evosweep.record.ending import last_generation
from evosweep.study import recipes
from evosweep.study.recipes import Recipe
from evosweep.study.store import Entry


class Action(enum.StrEnum):
    """From the least work to the most."""

    NONE = "up to date"
    RESTORE = "restore"
    REUSE = "reuse"
    SCORE = "score"
    RESUME = "resume"
    CONTINUE = "continue"
    TRAIN = "train"

    @property
    def computes(self) -> bool:
        return self not in (Action.NONE, Action.RESTORE, Action.REUSE)


class Step(NamedTuple):
    action: Action
    reason: str = ""
    source: Entry | None = None


def least_work(recipe: Recipe, related: Sequence[Entry]) -> Step:
    """From the best of the runs on the recipe's course. Among equals, the first is taken."""
    steps = [(_step_from(entry, recipe), entry) for entry in related]
    return min(steps, key=lambda pair: _work(*pair))[0]


def from_the_start(recipe: Recipe, previous: Entry | None) -> Step:
    """`previous` is what the output held before, which explains why nothing can be used."""
    if previous is None:
        return Step(Action.TRAIN, "it is new")
    changes = _changes(recipes.course(previous.recipe), recipes.course(recipe))
    code = recipes.compare_code(previous.recipe, recipe).differences
    return Step(Action.TRAIN, changes or "; ".join(code[:3]) or "DVC was told to run it again")


def _step_from(entry: Entry, recipe: Recipe) -> Step:
    done, changes = entry.generations, _changes(entry.recipe, recipe)
    end = last_generation(entry.run, recipe["generations"], recipes.stop_rules(recipe))
    if done > end:
        return Step(Action.TRAIN, f"{done} generations are done, and a run is never shortened")
    if entry.is_finished and done == end:
        if entry.run.summary["champion"]["episodes"] != recipe["eval.episodes"]:
            return Step(Action.SCORE, changes, entry)
        grounds = f"will do {recipes.compare_code(entry.recipe, recipe).grounds}"
        return Step(Action.REUSE, f"it was trained for {entry.owner}, and {grounds}", entry)
    if not entry.has_checkpoint:
        reason = f"there is no checkpoint of generation {done} here, so it starts again"
        return Step(Action.TRAIN, reason if done else "it stopped before its first checkpoint")
    if entry.is_finished:
        return Step(Action.CONTINUE, f"{changes}, from generation {done}", entry)
    return Step(Action.RESUME, f"{entry.run.status} after generation {done}", entry)


def _work(step: Step, entry: Entry) -> tuple[int, int, bool]:
    """Of runs to go on from, the furthest is best. Otherwise one that can later be continued."""
    if step.source is None:  # of runs that will not do, the shortest best explains why
        return 3, entry.generations, False
    kind = {Action.REUSE: 0, Action.SCORE: 1}.get(step.action, 2)
    return kind, -entry.generations, not entry.has_checkpoint


def _changes(old: Recipe, new: Recipe) -> str:
    texts = list(dict.fromkeys(recipes.differences(old, new)))
    return "; ".join([*texts[:3], *[f"and {len(texts) - 3} more"] * (len(texts) > 3)])
