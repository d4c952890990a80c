"""Filling in the columns that older records lack. The files themselves stay as they are."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from evosweep.record import layout


def members(table: pd.DataFrame, config: Mapping[str, Any]) -> pd.DataFrame:
    return _with_episodes(_with_kinds_of_steps(with_returns(table), config), config)


def _with_episodes(table: pd.DataFrame, config: Mapping[str, Any]) -> pd.DataFrame:
    """Every generation once played all of its scoring episodes."""
    if table.empty or "episodes" in table:
        return table
    table = table.copy()
    table.insert(list(table).index("env_steps"), "episodes", config.get("fitness_episodes"))
    return table


def with_returns(table: pd.DataFrame) -> pd.DataFrame:
    """The fitness of a member or a candidate was once always its return."""
    if table.empty or "return" in table:
        return table
    table = table.copy()
    table.insert(list(table).index("fitness") + 1, "return", table["fitness"])
    return table


def evaluations(table: pd.DataFrame) -> pd.DataFrame:
    if table.empty or "fitness_mean" in table:
        return table
    return table.assign(fitness_mean=table["return_mean"], fitness_stderr=table["return_stderr"])


def _with_kinds_of_steps(table: pd.DataFrame, config: Mapping[str, Any]) -> pd.DataFrame:
    """Training and scoring steps were once recorded only as their sum."""
    if table.empty or "training_steps" in table:
        return table
    training = table["env_steps"]
    if (column := layout.TRAIN + "env_steps") in table:
        so_far = table.groupby("generation")[column].sum().cumsum()
        training = table["generation"].map(so_far) + config["learner"].get("prefill_steps", 0)
    position = list(table).index("env_steps") + 1
    counts = pd.DataFrame(
        {"training_steps": training, "scoring_steps": table["env_steps"] - training}
    )
    return pd.concat([table.iloc[:, :position], counts, table.iloc[:, position:]], axis="columns")


def timings(table: pd.DataFrame) -> pd.DataFrame:
    """The time between generations was once not recorded."""
    if table.empty or "elapsed" in table:
        return table
    return table.assign(elapsed=table["seconds"].cumsum())
