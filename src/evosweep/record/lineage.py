"""Following `parent` back through `members.parquet`."""

import numpy as np
import pandas as pd

from evosweep.record import layout


def schedule(members: pd.DataFrame, member: int, generation: int | None = None) -> pd.DataFrame:
    """A row for a member, by default of the last generation, and for each of its ancestors."""
    parents = members["parent"].to_numpy().reshape(members["generation"].nunique(), -1)
    generations = generation or len(parents)
    ancestors = np.empty(generations, dtype=int)
    for index in reversed(range(generations)):
        ancestors[index], member = member, parents[index, member]

    hyperparameters = [column for column in members if str(column).startswith(layout.HP)]
    rows = members.iloc[np.arange(generations) * parents.shape[1] + ancestors]
    columns = ["generation", "member", "fitness", "env_steps", *hyperparameters]
    columns += [layout.TURN] if layout.TURN in members else []
    return rows[columns].reset_index(drop=True)


def turn_by_turn(schedule: pd.DataFrame) -> pd.DataFrame:
    """A row for each time that the line trained, which in a team is several times a generation."""
    return schedule.loc[schedule.index.repeat(schedule.get(layout.TURN, 0) + 1)]
