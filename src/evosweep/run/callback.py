"""What a user's callback is told after each generation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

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
            `generation`, `member`, `fitness`, `hp.lr` and so on. Any constraints come first.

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
    import pandas as pd
    import pyarrow as pa

    from evosweep.record.standings import merit_of

    def fittest_of(rows: pd.DataFrame) -> dict[Any, Any]:
        return rows.iloc[[int(merit_of(rows).argmax())]].to_dict("records")[0]

    leader = None if earlier.empty else fittest_of(earlier)

    def call(columns: Mapping[str, Any]) -> bool:
        nonlocal leader
        members = pa.table(dict(columns)).to_pandas()
        fittest = fittest_of(members)
        if leader is None or merit_of(pd.DataFrame([leader, fittest])).argmax():
            leader = fittest
        where = fittest["generation"], fittest["env_steps"]
        return bool(callback(GenerationReport(*where, members, dict(leader))))

    return call
