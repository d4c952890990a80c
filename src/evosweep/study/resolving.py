"""From an arm's overrides to what its stage is to train."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from evosweep.config.compose import compose
from evosweep.config.resolve import Resolved
from evosweep.core.errors import blaming
from evosweep.core.nested import flatten, lies_in
from evosweep.core.settings import section
from evosweep.plugins.sources import forget_all
from evosweep.record.identity import RESULTS, Code, decisive
from evosweep.run.identity import identify
from evosweep.run.prepare import resolve_here
from evosweep.study import composing, files, pipeline, recipes
from evosweep.study.design import Study, Trial
from evosweep.study.params import TRACKING_KEYS
from evosweep.study.recipes import Order, Orders, Recipe

logger = logging.getLogger(__name__)


class Resolver:
    """Resolves the arms of one study. It writes nothing."""

    def __init__(self, study: Study) -> None:
        self._study, self.tracking = study, _tracking(study)
        self.notes: dict[str, None] = {}

    def searches(self) -> dict[str, Orders]:
        """The orders of the arms that draw on no other. The rest are checked as far as they can."""
        searches: dict[str, Orders] = {}
        for name, arm in self._study.arms.items():
            if arm.of is None:
                searches[name] = self.orders(arm.trials()[0])
                continue
            for each in arm.trials()[0].across_grid():
                with _blaming(each):
                    source = searches[arm.of.name][each.cell].config
                    self._order(each, composing.provisional(each, source))
        return searches

    def orders(self, trial: Trial, find: Callable[[Trial], Path] = lambda t: t.folder) -> Orders:
        """One for each cell of the trial's arm. `find` gives the folder of a run it draws on."""
        orders = {}
        for each in trial.across_grid():
            with _blaming(each):
                orders[each.cell] = self._order(each, composing.composed(each, find))
        return orders

    def _order(self, trial: Trial, composed: dict[str, Any]) -> Order:
        forget_all()  # or this arm would seem not to read what another has cached
        resolved = resolve_here(composed | self.tracking)
        self.notes |= dict.fromkeys(f"{trial.arm.name}: {note}" for note in resolved.notes)
        left_out = *TRACKING_KEYS, "seed", "run_dir"
        config = {key: value for key, value in resolved.as_dict().items() if key not in left_out}
        return Order(config, recipe_of(resolved, identify(resolved)))


def recipe_of(resolved: Resolved, code: Code) -> Recipe:
    """The files that DVC is told of count among the sources."""
    config = resolved.as_dict()
    ending = {key: value for key, value in flatten(config).items() if lies_in(key, *recipes.ENDING)}
    settings = {key: value for key, value in (decisive(config) | ending).items() if key != "seed"}
    declared = dataclasses.replace(code, sources=code.sources | pipeline.declared_files())
    return settings | {recipes.RESULTS: RESULTS, recipes.CODE: dataclasses.asdict(declared)}


def _blaming(trial: Trial) -> contextlib.AbstractContextManager[None]:
    place = f" at {trial.cell}" if trial.cell else ""
    return blaming(f"{files.PARAMS}, arm '{trial.arm.name}'{place}")


def _tracking(study: Study) -> dict[str, Any]:
    """The same for every arm. It does not pass through Hydra, which would expand a `${…}`."""
    preset = {key: _presets()[key] for key in TRACKING_KEYS}
    settings = preset | dict(study.tracking)
    return settings | {"wandb": preset["wandb"] | section(settings, "wandb")}


@functools.cache
def _presets() -> dict[str, Any]:
    return compose([])
