"""What a run was selected on: its config's `fitness`, which is the return unless it says so."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from evosweep.record.reader import Run

RETURN = "return"
METRIC = "metric."


def goal_of(config: Mapping[str, Any]) -> str:
    return str(config.get("fitness", RETURN))


def spoken(goal: str) -> str:
    """`-energy` as `minus energy`, since its values are shown with that sign."""
    return f"minus {goal[1:]}" if goal.startswith("-") else goal


def on_fitness(score: Any, statistic: str) -> Any:
    """The `mean` or `stderr` of a champion or of evaluations. Older runs have only the return's."""
    returned = score[f"return_{statistic}"]
    own = score.get(f"fitness_{statistic}", returned)
    # In the older rows of a run that was continued, the column is there but empty.
    return own.fillna(returned) if isinstance(own, pd.Series) else own


def scored_champion(run: Run) -> Mapping[str, Any] | None:
    """None for a run that is being continued, whose champion is that of fewer generations."""
    return run.summary["champion"] if run.summary["status"] == "finished" else None
