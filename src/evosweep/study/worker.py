"""Training, continuing or scoring one run of a study, in this process."""

import contextlib
import dataclasses
import logging
from pathlib import Path

from evosweep.config.resolve import Resolved
from evosweep.core.errors import RunError
from evosweep.engine import hosts
from evosweep.plugins import importing
from evosweep.record import layout
from evosweep.record.reader import load_run
from evosweep.run import messages
from evosweep.run.prepare import resolve_here
from evosweep.run.training import complete
from evosweep.study import disk, files, recipes
from evosweep.study.deciding import Decider
from evosweep.study.design import Study, Trial
from evosweep.study.recipes import Order
from evosweep.study.resolving import recipe_of
from evosweep.study.traces import Traces

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Staged(Resolved):
    """Trains in one folder, and names another in its record."""

    staging: Path

    @property
    def path(self) -> Path:
        return self.staging


def work_on(study: Study, trial: Trial, order: Order) -> bool:
    """Leaves the finished run in the store. Returns whether this is the run's first process."""
    resolved, decider = _resolve(order), Decider(study)
    _check_unchanged(order, resolved)
    store = decider.store
    with contextlib.ExitStack() as held:
        with hosts.together():
            if hosts.is_first():
                held.enter_context(store.holding(order))
                with store.guarded():
                    step = decider.in_stage(trial, order)
                    store.stage(order, step.source)
                logger.info("%s: %s (%s).", trial.name, step.action, step.reason)
        places = complete(_Staged(**vars(resolved), staging=store.staging(order)))
        if not hosts.is_first():
            return False
        with store.guarded():
            kept = store.keep(order)
    if (checkpoints := kept / layout.CHECKPOINTS).exists():
        places["checkpoint"] = f"{disk.size([checkpoints])}, kept until {disk.CLEAN}"
    delivered = dataclasses.replace(load_run(kept), path=trial.folder)
    logger.info("%s", messages.ending(delivered, places))
    return True


def order_of_first_release(trial: Trial) -> Order:
    """Its `compose` stage wrote a whole config where today's writes a recipe."""
    config = files.read_yaml(trial.recipes)
    resolved = _resolve(Order(config, {}).with_seed(trial))
    return Order(resolved.as_dict(), recipe_of(resolved, Traces())).with_seed(trial)


def _resolve(order: Order) -> Resolved:
    hosts.join()
    importing.forget_all()
    return resolve_here(order.config | files.read_yaml(files.TRACKING))


def _check_unchanged(order: Order, resolved: Resolved) -> None:
    """DVC would file a run of newer code under the recipe of the code that was composed."""
    now = recipe_of(resolved, Traces()) | {"seed": resolved.config.seed}
    if now == order.recipe:
        return
    change = "; ".join(recipes.differences(order.recipe, now))
    if now | {recipes.COMPUTES: ""} != order.recipe | {recipes.COMPUTES: ""}:
        raise RunError(f"since the compose stage ran, {change}. {recipes.COMPOSE_AGAIN}")
    # Another processor may trace the same code to another program, so this is no proof of an edit.
    logger.warning(
        "Since the compose stage ran, %s. If it draws random numbers as it is made, seed them.",
        change,
    )
