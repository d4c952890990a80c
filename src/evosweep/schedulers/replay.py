"""Replay: fresh members train on the hyperparameters of a recorded champion's ancestors."""

import itertools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import Field

from evosweep.core.errors import InputError, blaming, suggest
from evosweep.core.goal import config_key
from evosweep.core.plan import COOLED, has_length, scaled_in
from evosweep.core.scheduler import Decision, Scheduler, SchedulerState
from evosweep.core.settings import Hyperparameter, as_kind
from evosweep.core.space import Space, choices_for, is_label
from evosweep.record import endings, layout
from evosweep.record.reader import Run, load_run
from evosweep.record.standings import blocks_in
from evosweep.schedulers import SchedulerConfig

logger = logging.getLogger(__name__)

_STEPS = "steps_per_generation"


class Config(SchedulerConfig):
    run: str | None
    schedule: dict[str, Annotated[tuple[Any, ...], Field(min_length=1)]]
    """Each name's values from generation 1. The last one holds from then on."""

    searches = False

    @classmethod
    def complete(cls, config: dict[str, Any]) -> dict[str, Any]:
        """Copies the schedule into the config, which from then on does without the source run."""
        section = config["scheduler"]
        source, schedule = section.get("run"), section.get("schedule")
        if schedule is not None:
            _warn_if_not_from(source, schedule)
            if not has_length(config):
                raise InputError("generations: a value is required with scheduler.schedule.")
            if config.get(_STEPS) is None:
                raise InputError(f"{_STEPS}: a value is required with scheduler.schedule.")
            return config
        if not source:
            raise InputError("scheduler.run: name the folder of the run to replay.")
        run = _finished_run(source)
        taken: dict[str, Any] = {"scheduler": section | {"schedule": _schedule_of(run)}}
        if not has_length(config):
            taken["generations"] = length_of(run)
        if config.get(_STEPS) is None:
            taken[_STEPS] = run.config[_STEPS]
        learner = config.get("learner", {})
        if run.config["cooldown"] and run.config["learner"].get(COOLED, ...) == learner.get(COOLED):
            # The run had fixed it at this value too, and its schedule is that value cooled down.
            taken["learner"] = learner | {COOLED: None}
        return config | taken

    def for_learner(
        self, known: Mapping[str, Hyperparameter], fixed: Mapping[str, float]
    ) -> tuple[Self, list[str]]:
        where = f"scheduler.run: the schedule of {self.run}" if self.run else "scheduler.schedule"
        schedule = {}
        for name, given in self.schedule.items():
            if name not in known:
                advice = "Replay it with the learner that made it." if self.run else ""
                raise InputError(
                    f"{where} sets {name}, which this learner lacks. "
                    f"{advice or suggest(name, known)}"
                )
            _, low, high, kind = known[name]
            schedule[name] = tuple(as_kind(kind, x, f"scheduler.schedule.{name}") for x in given)
            if outside := [x for x in schedule[name] if not (is_label(x) or low <= x <= high)]:
                raise InputError(
                    f"{where} sets {name} to {outside[0]:g}, outside its range of {low:g} to "
                    f"{high:g}."
                )
        notes = [
            f"{config_key(name)} is fixed, so it is not replayed."
            for name, values in schedule.items()
            if name in fixed and set(values) != {fixed[name]}
        ]
        replayed = {name: v for name, v in sorted(schedule.items()) if name not in fixed}
        return self.model_copy(update={"schedule": replayed}), notes


def build(config: Config, space: Space, population: int) -> Scheduler:
    # Choices, because an interval would round each value on its way through the unit cube.
    exact = {
        name: choices_for(type(v[0]))(choices=tuple(sorted({*v})))
        for name, v in config.schedule.items()
    }

    def points_after(generation: int, size: int) -> np.ndarray:
        point = [
            exact[name].encode(values[min(generation, len(values) - 1)])
            for name, values in config.schedule.items()
        ]
        return np.tile(np.array(point), (size, 1))

    def update(
        rng: np.random.Generator,
        state: SchedulerState,
        points: np.ndarray,
        fitness: np.ndarray,
        generation: int,
    ) -> tuple[SchedulerState, Decision]:
        return state, Decision.unchanged(points_after(generation, len(points)))

    return Scheduler(exact, lambda _, size: ({}, points_after(0, size)), update, warm_up=update)


def length_of(run: Run) -> int:
    """The generations in which a lone member trains as long as the champion's ancestors did."""
    return int(blocks_in(run.schedule()).sum())


def _finished_run(source: object) -> Run:
    with blaming("scheduler.run"):
        run = load_run(Path(str(source)).expanduser())
    if run.status != "finished":
        raise InputError(
            f"scheduler.run: {run.path} has no champion to replay: its status is {run.status}."
        )
    return run


def _schedule_of(run: Run) -> dict[str, list[Any]]:
    """Values that were fixed count too: the searched ones were found beside them."""
    return {
        str(column).removeprefix(layout.HP): values.tolist()[: 1 if values.nunique() == 1 else None]
        for column, values in _block_by_block(run).items()
        if str(column).startswith(layout.HP)
    }


def _block_by_block(run: Run) -> pd.DataFrame:
    """The record has a generation's first values, and they fall on with each of its blocks."""
    schedule = run.schedule()
    counts, scaled = blocks_in(schedule), scaled_in(run.config)
    rows = schedule.loc[schedule.index.repeat(counts)].copy()
    if not (run.config["scoring_share"] and scaled):
        return rows
    trained = run.members.groupby("generation")[layout.TRAIN + "env_steps"].sum()
    skipped = schedule["generation"].iloc[0] - 1  # by a line that began with new weights
    plans = itertools.islice(endings.as_trained(run), skipped, None)
    times = zip(plans, counts, trained.iloc[skipped:], strict=False)
    starts = [
        (plan, began, began._replace(env_steps=began.env_steps + block * steps // blocks))
        for (plan, began), blocks, steps in times
        for block in range(blocks)
    ]
    for name in scaled:
        rows[layout.HP + name] *= [
            plan.factor(name, now) / (plan.factor(name, began) or 1) for plan, began, now in starts
        ]
    return rows


def _warn_if_not_from(source: object, schedule: object) -> None:
    if not source or not isinstance(schedule, dict):
        return
    try:
        recorded = _schedule_of(_finished_run(source))
    except InputError:
        return  # a recorded config outlives its source
    if any(recorded.get(name) != values for name, values in schedule.items()):
        logger.warning("scheduler.schedule is replayed, and %s now holds another one.", source)
