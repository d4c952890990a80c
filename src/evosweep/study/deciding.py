"""Deciding a trial's step from what is on disk. The plan and the stages decide alike."""

from collections.abc import Sequence
from pathlib import Path

from evosweep.core.errors import InputError
from evosweep.record.reader import load_run
from evosweep.study import pipeline, recipes
from evosweep.study.design import Study, Trial
from evosweep.study.recipes import Order
from evosweep.study.steps import Action, Step, from_the_start, least_work
from evosweep.study.store import Entry, Store


class Decider:
    def __init__(self, study: Study) -> None:
        self.store, self._lock = Store(study), pipeline.read_lock()

    def in_stage(self, trial: Trial, order: Order) -> Step:
        """For a stage that DVC has started, and whose outputs it has deleted."""
        again = self._has_run_with(trial, trial.recipes.read_bytes())
        return self._step(trial, order, again, ())

    def ahead(self, trial: Trial, order: Order, content: bytes, delivered: Sequence[Entry]) -> Step:
        """What `dvc repro` will do.

        Args:
            content: Of the file of recipes that the stage depends on, as it will be.
            delivered: DVC's outputs.
        """
        again = self._has_run_with(trial, content)
        edited = pipeline.edited_files(self._lock[trial.stage]) if again else []
        if again and not edited:
            if trial.folder.exists():
                return Step(Action.NONE)
            return Step(Action.RESTORE, "dvc.lock names it; a clone needs `dvc pull` first")
        step = self._step(trial, order, again, delivered)
        if step.action is not Action.TRAIN:
            return step
        if edited:
            return step._replace(reason=f"{edited[0]} has changed")
        if trial.folder.exists() and trial.folder not in [entry.path for entry in delivered]:
            return step._replace(reason=_origin(trial.folder))
        return step

    def _has_run_with(self, trial: Trial, content: bytes) -> bool:
        return pipeline.has_run_with(self._lock.get(trial.stage, {}), trial.recipes, content)

    def _step(self, trial: Trial, order: Order, again: bool, delivered: Sequence[Entry]) -> Step:
        """With `again`, DVC runs a stage whose recipes are unchanged: by `--force`, or for an edit
        of another dependency. What it has been given before then will not do.
        """
        course = recipes.key(order.recipe)
        related = self.store.related(order)
        related += [entry for entry in delivered if recipes.key(entry.recipe) == course]
        related = [entry for entry in related if not (again and entry.is_delivered)]
        present = (entry for entry in delivered if entry.path == trial.folder)
        previous = next(present, None) or self.store.latest(trial.folder)
        related = [entry for entry in related if _has_same_code(entry, order, previous)]
        related.sort(key=lambda e: (e.path != self.store.kept(order), e.owner != trial.folder))
        if related:
            return least_work(order.recipe, related)
        return from_the_start(order.recipe, previous)


def _has_same_code(entry: Entry, order: Order, previous: Entry | None) -> bool:
    """Where other hardware leaves a doubt, DVC's word holds for the run that it had last."""
    comparison = recipes.compare_code(entry.recipe, order.recipe)
    is_last = not entry.is_finished or (previous is not None and entry.recipe == previous.recipe)
    return not comparison.changes and (is_last or not comparison.doubts)


def _origin(folder: Path) -> str:
    """Of an output that has no recipe."""
    try:
        version = load_run(folder).manifest["versions"]["evosweep"]
    except (InputError, KeyError):
        return "its folder holds no run"
    return f"evosweep gives other results than {version} did"
