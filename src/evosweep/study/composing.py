"""A run's config before validation: its overrides, its budget, and what it takes from another."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evosweep.config.compose import compose
from evosweep.config.overrides import as_overrides
from evosweep.core.goal import config_key
from evosweep.core.plan import MAX_GENERATIONS, Plan, has_length
from evosweep.core.ranking import champion
from evosweep.record import layout
from evosweep.record.reader import Run, load_run
from evosweep.record.standings import standings
from evosweep.schedulers.replay import length_of
from evosweep.study.design import Cell, Trial


def composed(trial: Trial, find: Callable[[Trial], Path]) -> dict[str, Any]:
    """`find` gives the folder of a run that the trial takes hyperparameters from."""
    cell = trial.arm.cells[trial.cell]
    if trial.arm.of is None:
        return _compose(cell)
    source = _best([load_run(find(each)) for each in trial.sources()])
    if trial.arm.take == "schedule":
        return _compose(cell, {"scheduler.run": str(source.path)})
    config = _compose(cell, {config_key(name): x for name, x in constant_values(source).items()})
    if has_length(config):
        return config
    config["generations"] = length = length_of(source)
    # It anneals as far as the champion's ancestors had, who may not have trained to the end.
    *_, reached = standings(source, len(source.schedule()))
    share = _annealing_of(source).annealed_share(reached)
    if share and not config["anneal_generations"]:
        config["anneal_generations"] = min(max(round(length / share), 1), MAX_GENERATIONS)
    return config


def provisional(trial: Trial, source: Mapping[str, Any]) -> dict[str, Any]:
    """The config of a trial whose source, which has this config, is still to be trained."""
    cell = trial.arm.cells[trial.cell]
    steps = f"steps_per_generation={source['steps_per_generation']}"
    schedule = ["scheduler.schedule={}"] if trial.arm.take == "schedule" else []
    config = compose([steps, *schedule, *cell.overrides, *cell.budget])
    return config if has_length(config) else config | {"generations": 1}


def constant_values(run: Run) -> dict[str, Any]:
    """The champion's last hyperparameters, as they were before any annealing."""
    plan, schedule = _annealing_of(run), run.schedule()
    before = list(standings(run, len(schedule) - 1))
    columns = (str(column) for column in schedule if str(column).startswith(layout.HP))
    values = {column.removeprefix(layout.HP): schedule[column] for column in columns}
    return {
        name: _before_annealing(series, np.array([plan.annealing(name, x) for x in before]))
        if name in plan.anneal
        else series.tolist()[-1]
        for name, series in values.items()
    }


def _annealing_of(run: Run) -> Plan:
    return Plan.model_construct(**{k: x for k, x in run.config.items() if k.startswith("anneal")})


def _before_annealing(values: pd.Series, factors: np.ndarray) -> float:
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
    return compose([*as_overrides(taken), *cell.overrides, *cell.budget])
