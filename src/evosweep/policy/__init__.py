"""The champion of a run, outside training: loading, acting, evaluating and exporting."""

from collections.abc import Sequence
from pathlib import Path


def play_each_other(
    folders: Sequence[Path], trust: bool = False
) -> dict[tuple[int, int], dict[str, float]]:
    """`matches.round_robin` for a report, which loads JAX only if it has to call this."""
    from evosweep.policy.matches import round_robin

    return round_robin(folders, trust)
