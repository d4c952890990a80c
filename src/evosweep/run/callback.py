"""What a user's callback is told after each generation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from evosweep.core.ranking import best

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class GenerationReport:
    """What the `callback` of `evosweep.train` is given after each generation.

    Attributes:
        generation: The generation that has just been scored, counted from 1.
        env_steps: The environment steps of the whole run so far.
        members: That generation's rows of `Run.members`, one for each member.
        best: The row with the highest fitness of all generations so far, as a dictionary:
            `generation`, `member`, `fitness`, `hp.lr` and so on.

    Examples:
        >>> def good_enough(report: evosweep.GenerationReport) -> bool:
        ...     print(report.generation, report.members["fitness"].mean())
        ...     return report.best["fitness"] >= 475
    """

    generation: int
    env_steps: int
    members: pd.DataFrame
    best: Mapping[str, Any]


def reporting_to(
    callback: Callable[[GenerationReport], object], earlier: pd.DataFrame
) -> Callable[[Mapping[str, Any]], bool]:
    """A function of a generation's columns that calls back, and says whether the run is to end.

    Args:
        earlier: The rows of the generations that a resumed run already has.
    """
    import pyarrow as pa

    leader = None if earlier.empty else _fittest(earlier)

    def call(columns: Mapping[str, Any]) -> bool:
        nonlocal leader
        members = pa.table(dict(columns)).to_pandas()
        fittest = _fittest(members)
        if leader is None or fittest["fitness"] > leader["fitness"]:
            leader = fittest
        where = fittest["generation"], fittest["env_steps"]
        return bool(callback(GenerationReport(*where, members, dict(leader))))

    return call


def _fittest(rows: pd.DataFrame) -> dict[Any, Any]:
    return rows.iloc[[best(rows["fitness"].to_numpy())]].to_dict("records")[0]
