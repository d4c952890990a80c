"""The stages that train: `train`, `replay` and `confirm`.

A stage has each of its runs finished in the store, and then copies them to its output. It loads
JAX, or asks the launcher for a job, only for a run that needs computing.
"""

import logging
import os
from collections.abc import Mapping

from evosweep.core.errors import InputError, RunError
from evosweep.study import files, recipes, store
from evosweep.study.deciding import Decider
from evosweep.study.design import Study, Trial
from evosweep.study.launching import LAUNCHER, RUN, launch
from evosweep.study.params import read_study
from evosweep.study.recipes import Order
from evosweep.study.steps import Action

logger = logging.getLogger(__name__)


def train(arm: str, seed: str | None = None) -> None:
    study = read_study()
    trials = [t for t in study.trials() if t.arm.name == arm and seed in (None, t.seed)]
    if only := os.environ.get(RUN):
        trials = [trial for trial in trials if trial.name == only]
    if not trials:
        raise InputError(f"{files.PARAMS} has no run {only or f'of {arm} with seed {seed}'}.")
    orders = {trial: recipes.read_order(trial) for trial in trials}

    if only:  # the process that started this one delivers it
        _work_here(study, orders)
        return
    if _work(study, orders):
        decider = Decider(study)
        for trial, order in orders.items():
            _deliver(decider, trial, order)


def _work(study: Study, orders: Mapping[Trial, Order]) -> bool:
    """Returns whether this process is the one to deliver the runs."""
    decider, pending = Decider(study), {}
    for trial, order in orders.items():
        step = decider.in_stage(trial, order)
        if step.action.computes:
            pending[trial] = order
        else:
            logger.info("%s: %s (%s).", trial.name, step.action, step.reason)
    if len(pending) == 1 and not os.environ.get(LAUNCHER):
        return _work_here(study, pending)
    statuses: dict[Trial, int] = {}
    launch(list(pending), statuses.__setitem__)
    if failed := [trial.name for trial, status in statuses.items() if status]:
        raise RunError(f"{', '.join(failed)} did not finish. What has been trained is kept.")
    return True


def _work_here(study: Study, orders: Mapping[Trial, Order]) -> bool:
    from evosweep.study.worker import work_on

    is_first = [work_on(study, trial, order) for trial, order in orders.items()]
    return all(is_first)


def _deliver(decider: Decider, trial: Trial, order: Order) -> None:
    with decider.store.holding(order), decider.store.guarded():
        action, reason, source = decider.in_stage(trial, order)
        if action is not Action.REUSE or source is None:
            raise RunError(f"{trial.name} has not finished in this project's folder: {reason}.")
        if source.path != decider.store.kept(order):
            decider.store.stage(order, source)
            decider.store.keep(order)
        store.deliver(decider.store.kept(order), trial.folder)
