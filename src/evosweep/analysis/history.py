"""What figures and diagnostics read from one run: its goal, its members and its search space.

The goal is what it was selected on: its config's `fitness`, which is the return unless it says so.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from evosweep.core.game import scored_by
from evosweep.core.plan import COOLED
from evosweep.core.space import Dimension, Space, dimension
from evosweep.record import endings, layout
from evosweep.record.reader import Run, since_fork


def goal_of(config: Mapping[str, Any]) -> str:
    return scored_by(config["fitness"])


def spoken(goal: str) -> str:
    """`-energy` as `minus energy`, since its values are shown with that sign."""
    return f"minus {goal[1:]}" if goal.startswith("-") else goal


def own_rows(run: Run) -> pd.DataFrame:
    """The members since the last fork that changed something, whom the run's config describes."""
    return since_fork(run, run.members)


def sizes(members: pd.DataFrame) -> pd.Series:
    """How many members each generation has."""
    return members.groupby("generation").size()


def changes(members: pd.DataFrame) -> pd.DataFrame:
    """The generations that began with another size or with a reason, and the steps before them."""
    firsts = members.drop_duplicates("generation").set_index("generation")
    table = (
        firsts.reindex(columns=[layout.REASON], fill_value="")
        .fillna("")
        .assign(members=sizes(members))
    )
    table = table.assign(before=table["members"].shift(), env_steps=firsts["env_steps"].shift())
    has_changed = (table["members"] != table["before"]) | (table[layout.REASON] != "")
    return table[has_changed].dropna().astype({"before": int, "env_steps": int})


def parent_rows(members: pd.DataFrame) -> np.ndarray:
    """For each row, the place of its parent's in the table, or -1 if it began with new weights."""
    own = pd.MultiIndex.from_frame(members[["generation", "member"]])
    return own.get_indexer(
        pd.MultiIndex.from_arrays([members["generation"] - 1, members["parent"]])
    )


def grid(members: pd.DataFrame, column: str) -> np.ndarray:
    """`[generations, members]`, of a population that has kept its size."""
    return members[column].to_numpy().reshape(members["generation"].nunique(), -1)


def parent_grid(members: pd.DataFrame) -> np.ndarray:
    """Like `grid`, with each parent's column. In the first generation that is a member's own."""
    size = grid(members, "member").shape[1]
    return np.append(np.arange(size), parent_rows(members)[size:] % size).reshape(-1, size)


def finite(values: Any) -> np.ndarray:
    """Floats in which nulls and infinities are NaN, so that plots and quantiles skip them."""
    floats = np.asarray(values, dtype=float)
    return np.where(np.isfinite(floats), floats, np.nan)


def quartiles(rows: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Of each generation's finite values, with least and most: `[columns, 5, generations]`."""
    by_generation = pd.DataFrame(finite(rows[columns])).groupby(rows["generation"].to_numpy())
    return by_generation.quantile(np.linspace(0, 1, 5)).to_numpy().reshape(-1, 5, len(columns)).T


def within_reach(spread: np.ndarray) -> np.ndarray:
    """The least and the most of those, clipped so that one runaway does not flatten the others."""
    lower, upper = np.fmin.reduce(spread[1]), np.fmax.reduce(spread[3])
    reach = 4 * (upper - lower) or np.inf
    return np.clip(spread[[0, -1]], lower - reach, upper + reach)


def champion_line(run: Run) -> pd.DataFrame:
    """The rows of the champion's ancestors, or all rows of a lone member."""
    if sizes(run.members).max() == 1:
        return run.members
    return run.members.merge(run.schedule()[["generation", "member"]])


def anyone_inherits(members: pd.DataFrame) -> bool:
    return bool((members["parent"] != members["member"]).any())


def search_space(config: Mapping[str, Any]) -> Space:
    entries = config.get("space") or {}
    return {name: dimension(fields) for name, fields in entries.items() if fields}


def varying_hyperparameters(members: pd.DataFrame) -> list[str]:
    """Those that were searched or replayed. The table also has columns for the fixed ones."""
    columns = [column for column in members.columns if column.startswith(layout.HP)]
    return [column.removeprefix(layout.HP) for column in columns if members[column].nunique() > 1]


def searched(run: Run) -> dict[str, tuple[Dimension, np.ndarray]]:
    """The range of each hyperparameter that the scheduler varied, and its values in `own_rows`."""
    space, members = search_space(run.config), own_rows(run)
    # The recorded values of an annealed one are the scheduler's times a factor that falls.
    steady = space.keys() - run.config["anneal"].keys()
    values = {
        x: members[layout.HP + x].to_numpy()
        for x in varying_hyperparameters(members)
        if x in steady
    }
    if run.config["cooldown"] and COOLED in values:
        cooled = values[COOLED]
        values[COOLED] = cooled / endings.factors(run, COOLED)[members["generation"] - 1]
        if np.allclose(values[COOLED], values[COOLED][0], atol=0):
            del values[COOLED]
    return {name: (space[name], x) for name, x in values.items()}
