"""A run's config before validation: its overrides, its budget, and what it takes from another."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evosweep.config.compose import compose
from evosweep.config.overrides import as_overrides
from evosweep.core.goal import config_key
from evosweep.core.plan import Plan
from evosweep.core.ranking import champion
from evosweep.record import layout
from evosweep.record.reader import Run, load_run
from evosweep.schedulers.replay import further_turns
from evosweep.study.design import Cell, Trial

_MOST_GENERATIONS = 2**31 - 1


def composed(trial: Trial, find: Callable[[Trial], Path]) -> dict[str, Any]:
    """`find` gives the folder of a run that the trial takes hyperparameters from."""
    cell = trial.arm.cells[trial.cell]
    if trial.arm.of is None:
        return _compose(cell)
    source = _best([load_run(find(each)) for each in trial.sources()])
    # Under a budget of steps, the source's `generations` is only a bound.
    counted = trial.arm.of.cells[trial.cell].env_steps
    taken = {"generations": (source.summary if counted else source.config)["generations"]}
    if trial.arm.take == "schedule":
        taken["generations"] += further_turns(source)
        taken["scheduler.run"] = str(source.path)
    else:
        taken |= {config_key(name): value for name, value in constant_values(source).items()}
    return _compose(cell, taken)


def provisional(trial: Trial, source: Mapping[str, Any]) -> dict[str, Any]:
    """The config of a trial whose source, which has this config, is still to be trained."""
    start = "generations=1", f"steps_per_generation={source['steps_per_generation']}"
    schedule = ["scheduler.schedule={}"] if trial.arm.take == "schedule" else []
    return compose([*start, *schedule, *_overrides(trial.arm.cells[trial.cell])])


def constant_values(run: Run) -> dict[str, Any]:
    """The champion's last hyperparameters, as they were before any annealing."""
    keys = "generations", "anneal", "anneal_generations"
    plan = Plan.model_construct(**{key: run.config[key] for key in keys if key in run.config})
    schedule = run.schedule().set_index("generation")
    columns = (str(column) for column in schedule if str(column).startswith(layout.HP))
    values = {column.removeprefix(layout.HP): schedule[column] for column in columns}
    return {
        name: _before_annealing(series, plan, name) if name in plan.anneal else series.tolist()[-1]
        for name, series in values.items()
    }


def _before_annealing(values: pd.Series, plan: Plan, name: str) -> float:
    factors = np.array([plan.annealing(name, generation) for generation in values.index])
    plain = values.to_numpy()[factors > 0] / factors[factors > 0]
    # The first was not scaled, so a value that never changed is taken without rounding.
    return float(plain[0] if np.isclose(plain[-1], plain[0], atol=0) else plain[-1])


def _best(runs: Sequence[Run]) -> Run:
    """By their champions' fitness on unseen episodes."""
    champions = [run.summary["champion"] for run in runs]
    means = [scored.get("fitness_mean", scored["return_mean"]) for scored in champions]
    return runs[champion(np.array(means, float))]


def _compose(cell: Cell, taken: Mapping[str, Any] = {}) -> dict[str, Any]:
    """What the arm sets itself wins over what it has taken."""
    return compose([*as_overrides(taken), *_overrides(cell)])


def _overrides(cell: Cell) -> Sequence[str]:
    if cell.env_steps is None:
        return cell.overrides
    # How many steps a generation takes can depend on how long episodes last. It takes at least one.
    bound = min(cell.env_steps, _MOST_GENERATIONS)
    return *cell.overrides, f"stop.env_steps={cell.env_steps}", f"generations={bound}"
