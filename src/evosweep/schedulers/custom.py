"""The user's own scheduler, which `scheduler.factory` makes from `scheduler.params`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from evosweep.core.errors import InputError, RunError
from evosweep.core.scheduler import NEW, Decision, Scheduler, SchedulerState, Update, first_points
from evosweep.core.space import Space
from evosweep.plugins.factory import Factory
from evosweep.schedulers import SchedulerConfig


class Config(Factory, SchedulerConfig):
    section = "scheduler"
    supplied = ("space", "population")


def build(config: Config, space: Space, population: int) -> Scheduler:
    """Checks all that the user's functions return, since an index out of range raises nothing."""
    own = _made(config, space, population)
    own = replace(own, space=space)

    def init(rng: np.random.Generator, members: int) -> tuple[SchedulerState, np.ndarray]:
        state, points = _pair(first_points(own, rng, members), "init", "the points")
        return _state(state), _points(points, population, len(space))

    def checked(update: Update) -> Update:
        def call(
            rng: np.random.Generator,
            state: SchedulerState,
            points: np.ndarray,
            fitness: np.ndarray,
            generation: int,
        ) -> tuple[SchedulerState, Decision]:
            # Copies, because the record keeps these and the function may write into them.
            result = update(rng, _state(state), points.copy(), fitness.copy(), generation)
            state, decision = _pair(result, "update", "an evosweep.Decision")
            return _state(state), _decision(decision, len(points), population, len(space))

        return call

    return replace(
        own, init=own.init and init, update=checked(own.update), warm_up=checked(own.warm_up)
    )


def _made(config: Config, space: Space, population: int) -> Scheduler:
    made = config.make(space=space, population=population)
    if not isinstance(made, Scheduler):
        raise InputError(
            f"scheduler: expected an evosweep.Scheduler, or a function that returns one, and got "
            f"a {type(made).__name__}."
        )
    if made.space and made.space != space:
        raise InputError(
            "scheduler: a Scheduler searches the run's space, so it needs none of its own. Give "
            "the ranges as the run's `space`, and name the function: Scheduler(update=…)."
        )
    return made


def _pair(result: Any, function: str, second: str) -> tuple[Any, Any]:
    if not isinstance(result, tuple) or len(result) != 2:
        raise RunError(f"scheduler: {function} must return its state and {second}.")
    return result


def _state(state: Any) -> SchedulerState:
    """As a checkpoint would give it back."""
    if isinstance(state, Mapping):
        arrays = {name: np.array(value) for name, value in state.items()}
        if all(isinstance(name, str) and x.dtype.kind in "biuf" for name, x in arrays.items()):
            return arrays
    raise RunError("scheduler: the state must be a dictionary of numbers and arrays, by name.")


def _points(points: Any, most: int, names: int) -> np.ndarray:
    points = np.array(points, float)
    if points.ndim != 2 or points.shape[1] != names or not 0 < len(points) <= most:
        raise RunError(
            f"scheduler: expected points with a row for each of 1 to {most} members, as population "
            f"allows, and a column for each of the {names} searched names, got the shape "
            f"{points.shape}."
        )
    inside = (points >= 0) & (points <= 1)
    if not inside.all():
        raise RunError(f"scheduler: points lie from 0 to 1, and one is {points[~inside][0]:g}.")
    return points


def _decision(decision: Any, before: int, most: int, names: int) -> Decision:
    if not isinstance(decision, Decision):
        raise RunError("scheduler: update must return its state and an evosweep.Decision.")
    points, known = _points(decision.points, most, names), np.arange(NEW, before)
    for name in ("parent", "hp_parent"):
        named = np.asarray(getattr(decision, name))
        if named.shape != (len(points),) or named.dtype == bool or not np.isin(named, known).all():
            raise RunError(
                f"scheduler: {name} must name one of the members 0 to {before - 1}, or {NEW} for "
                f"none, for each of the {len(points)} rows of points, got {named.tolist()}."
            )
    parent, hp_parent = np.array(decision[:2], np.int64)
    return Decision(parent, hp_parent, points, str(decision.reason))
