"""Training, continuing or scoring one run of a study, in this process."""

import contextlib
import dataclasses
import logging

from evosweep.config.resolve import Resolved
from evosweep.core.errors import RunError
from evosweep.engine import hosts
from evosweep.plugins.sources import forget_all
from evosweep.record import layout
from evosweep.record.identity import Code, compare
from evosweep.record.reader import load_run
from evosweep.run import messages, signals
from evosweep.run.folder import Word
from evosweep.run.identity import identify
from evosweep.run.prepare import resolve_here
from evosweep.run.training import complete
from evosweep.study import disk, files, recipes
from evosweep.study.deciding import Decider
from evosweep.study.design import Study, Trial
from evosweep.study.recipes import Order, Recipe
from evosweep.study.resolving import recipe_of
from evosweep.study.steps import Action, Step

logger = logging.getLogger(__name__)


def work_on(study: Study, trial: Trial, order: Order) -> bool:
    """Leaves the finished run in the store. Returns whether this is the run's first process."""
    resolved, decider = _resolve(order), Decider(study)
    code, store = identify(resolved), decider.store
    _check_unchanged(order, recipe_of(resolved, code))
    with contextlib.ExitStack() as held:
        with hosts.together():
            if hosts.is_first():
                held.enter_context(store.holding(order))
                with store.guarded():
                    step = _checked_here(decider.in_stage(trial, order), code)
                    store.stage(order, step.source)
                logger.info("%s: %s (%s).", trial.name, step.action, step.reason)
        staged = dataclasses.replace(resolved, folder=store.staging(order))
        places = complete(staged, code, signals.received, Word.RESUMED)
        if not hosts.is_first():
            return False
        with store.guarded():
            kept = store.keep(order)
    if (checkpoints := kept / layout.CHECKPOINTS).exists():
        places["checkpoint"] = f"{disk.size([checkpoints])}, kept until {disk.CLEAN}"
    delivered = dataclasses.replace(load_run(kept), path=trial.folder)
    logger.info("%s", messages.ending(delivered, places))
    return True


def _resolve(order: Order) -> Resolved:
    hosts.join()
    forget_all()
    return resolve_here(order.config | files.read_yaml(files.TRACKING))


def _check_unchanged(order: Order, now: Recipe) -> None:
    """DVC would file a run of newer code under the recipe of the code that was composed."""
    changes = recipes.compare_code(order.recipe, now).changes
    changes += recipes.differences(order.recipe, now | {"seed": order.recipe["seed"]})
    if changes:
        raise RunError(
            f"since the compose stage ran, {'; '.join(changes)}. Run `dvc repro` again. If your "
            f"code draws random numbers as it is made, seed them."
        )


def _checked_here(step: Step, code: Code) -> Step:
    """The machine that trains may see a change that the one which composed could not."""
    changes = step.source and compare(Code.of(step.source.run.manifest), code).changes
    return Step(Action.TRAIN, "; ".join(changes)) if changes else step
