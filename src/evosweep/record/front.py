"""The Pareto front of a run: of all its members in all generations, those that none dominates.

It follows from the members' table, so the run knows which policies to keep, and a reader which
it has kept.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from evosweep.core.metrics import OBJECTIVE, RETURN, as_key
from evosweep.record import layout
from evosweep.record.policy import Entry


def competing(config: Mapping[str, Any], columns: Iterable[str]) -> dict[str, int]:
    """The columns of the metrics that compete, each with -1 if less is better, and else 1."""
    metrics = {x.removeprefix(layout.METRIC): x for x in columns if x.startswith(layout.METRIC)}
    names = config["pareto"] if config["pareto"] != "auto" else _usual(config, metrics)
    known = {as_key(name): column for name, column in metrics.items()} | {RETURN: RETURN}
    signs = {as_key(x.removeprefix("-")): -1 if x.startswith("-") else 1 for x in names}
    if len(signs) < 2 or not signs.keys() <= known.keys():  # as where every trainer has failed
        return {}
    return {known[name]: sign for name, sign in signs.items()}


def _usual(config: Mapping[str, Any], metrics: Iterable[str]) -> list[str]:
    """The parts of a vector reward, or else the fitness and what is constrained."""
    if config["learner"].get("kind") in ("custom", "trainer"):  # whose policies may be of any size
        return []
    parts = [x for x in metrics if x.startswith(OBJECTIVE) and x[len(OBJECTIVE) :].isdecimal()]
    limited = [
        name if limit["max"] is None else f"-{name}"
        for name, limit in config["constraints"].items()
        if None in limit.values()
    ]
    return sorted(parts, key=lambda name: (len(name), name)) or [config["fitness"], *limited]


def undominated(values: np.ndarray) -> np.ndarray:
    """The rows than which no other is as high in every column and higher in one.

    Of equal rows only the first counts. They come by their first column, from the highest down.
    """
    left, found = np.lexsort(-values.T[::-1]), []
    while len(left):  # in this order, nothing that is left can dominate the first
        found.append(left[0])
        left = left[(values[left] > values[left[0]]).any(1)]
    return np.array(found, int)


def front_of(config: Mapping[str, Any], members: pd.DataFrame) -> pd.DataFrame:
    """Those of the members' rows. None has diverged, and there are none if nothing competes."""
    signs = competing(config, members.columns)
    if not signs:
        return members.iloc[:0]
    sound = members[np.isfinite(members[["fitness", *signs]].to_numpy(float)).all(1)]
    return sound.iloc[undominated(sound[list(signs)].to_numpy(float) * list(signs.values()))]


def entries_of(rows: pd.DataFrame) -> list[Entry]:
    return [Entry(row["generation"], row["member"]) for row in rows.to_dict("records")]


class Front:
    """That of a run which is training. It forgets the rows that were never on it.

    Args:
        earlier: The rows that a resumed run already has.
    """

    def __init__(self, config: Mapping[str, Any], earlier: pd.DataFrame | None = None) -> None:
        self._config = config
        self._rows = earlier if earlier is not None and competing(config, earlier.columns) else None

    def add(self, members: Mapping[str, Any]) -> list[Entry]:
        """Takes the columns of the next generation, and returns those who join."""
        if not competing(self._config, members):
            return []
        new = pa.table(dict(members)).to_pandas()
        rows = pd.concat([self._rows, new], ignore_index=True)
        front, known = front_of(self._config, rows), len(rows) - len(new)
        joining = front[front.index >= known]
        self._rows = rows.loc[[*range(known), *sorted(joining.index)]]
        return entries_of(joining)

    def after(self, generation: float = math.inf) -> list[Entry]:
        if self._rows is None:
            return []
        so_far = self._rows[self._rows["generation"] <= generation]
        return entries_of(front_of(self._config, so_far))
