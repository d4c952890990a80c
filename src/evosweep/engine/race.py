"""Choosing the champion among the strongest policies of a run, on episodes of their own."""

import heapq
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from evosweep.core.learner import Episodes
from evosweep.core.ranking import best_first, scores_of
from evosweep.record.kept import Entry


def strongest(leaders: Mapping[Entry, float], count: int) -> list[Entry]:
    """By fitness. Of equals, the later one has trained for longer and comes first."""
    return heapq.nlargest(count, leaders, key=lambda entry: (leaders[entry], entry))


def places_for_earlier(count: int, population: int) -> int:
    """How many of the entrants come from earlier generations, unless members have diverged."""
    return count - min(math.ceil(count / 2), population)


def entrants(
    generation: int, fitness: np.ndarray, earlier: Mapping[Entry, float], count: int
) -> list[Entry]:
    """Half are the last generation's fittest, since a high fitness elsewhere may have been luck."""
    order = [int(member) for member in best_first(fitness) if np.isfinite(fitness[member])]
    last = order[: max(math.ceil(count / 2), count - len(earlier))]
    return [Entry(generation, member) for member in last] + strongest(earlier, count - len(last))


def race(entries: Sequence[Entry], play: Callable[[Entry, int], Episodes]) -> list[dict[str, Any]]:
    """Successive halving (Karnin et al. 2013): the better half goes on, to twice as many episodes.

    Args:
        play: Given the same number, it has any two entries play the same episodes.

    Returns:
        A row for each entry, from the winner down. Equals keep their order.
    """
    played: dict[Entry, list[Episodes]] = {entry: [] for entry in entries}
    left, out, numbers, size = list(entries), list[Entry](), itertools.count(), 1
    while len(left) > 1:
        for number in itertools.islice(numbers, size):
            for entry in left:
                played[entry].append(play(entry, number))
        order = [left[i] for i in best_first(np.array([_mean(played[x]) for x in left]))]
        half, size = math.ceil(len(left) / 2), 2 * size
        left, out = [entry for entry in left if entry in order[:half]], order[half:] + out
    return [_row(entry, played[entry]) for entry in left + out]


def _mean(played: Sequence[Episodes]) -> float:
    with np.errstate(invalid="ignore"):
        return float(np.mean([scores_of(episodes) for episodes in played], dtype=float))


def _row(entry: Entry, played: Sequence[Episodes]) -> dict[str, Any]:
    mean = _mean(played) if played else math.nan
    return entry._asdict() | {
        "fitness_mean": mean if math.isfinite(mean) else None,
        "episodes": sum(len(episodes.returns) for episodes in played),
        "env_steps": sum(int(np.sum(x.lengths)) for x in played if x.lengths is not None),
    }
