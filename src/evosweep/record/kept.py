"""`policies/`: the policies that a run keeps beside its champion's."""

import math
import re
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from evosweep.core.errors import InputError
from evosweep.core.ranking import best
from evosweep.core.settings import Count, validate
from evosweep.record import layout
from evosweep.record.policy import DESCRIPTION
from evosweep.record.reader import Run, load_run


class Entry(NamedTuple):
    """A member as it was scored in one generation."""

    generation: int
    member: int

    @property
    def folder(self) -> str:
        return f"{layout.POLICIES}/{self.generation}-{self.member}"


def entries_in(run: Path) -> set[Entry]:
    names = (re.fullmatch(r"(\d+)-(\d+)", x.name) for x in (run / layout.POLICIES).glob("*"))
    return {Entry(int(name[1]), int(name[2])) for name in names if name}


def keep_entries(run: Path, kept: Collection[Entry]) -> None:
    for entry in entries_in(run) - set(kept):
        # First, so that a reader can tell a policy that is going from a whole one.
        (run / entry.folder / DESCRIPTION).unlink(missing_ok=True)
        shutil.rmtree(run / entry.folder)


def leaders(run: Run) -> dict[Entry, float]:
    """The fittest member of each generation in which not all diverged, with its fitness."""
    if run.members.empty:
        return {}
    table = run.members["fitness"].to_numpy().reshape(-1, run.config["population"])
    found = {Entry(i + 1, int(best(row))): float(row[best(row)]) for i, row in enumerate(table)}
    return {entry: fitness for entry, fitness in found.items() if math.isfinite(fitness)}


def finalists_of(champion: Mapping[str, Any] | None) -> list[Entry]:
    """From the winner down. A champion that was chosen without a race has none."""
    return [Entry(x["generation"], x["member"]) for x in (champion or {}).get("finalists", ())]


def policy_folder(path: Path, generation: int | None, rank: int | None) -> Path:
    """That of a generation's fittest member, or of a finalist. By default, the champion's."""
    generation = validate(Count | None, generation, "generation")
    rank = validate(Count | None, rank, "rank")
    if generation and rank:
        raise InputError("Give generation or rank, and not both.")
    if not generation and rank in (None, 1):
        return path
    run = load_run(path)
    if rank:
        if rank > len(finalists := finalists_of(run.summary["champion"])):
            raise InputError(f"rank: {path} has {len(finalists)} finalists, and so no {rank}.")
        return path / finalists[rank - 1].folder
    kept = {entry.generation: entry for entry in entries_in(path) & leaders(run).keys()}
    if generation not in kept:
        listed = f"only those of generations {sorted(kept)}" if kept else "none"
        if kept and len(kept) == max(kept):
            listed = f"those of generations 1 to {len(kept)}"
        raise InputError(
            f"generation: {path} has no policy of generation {generation}. It has kept {listed}. "
            f"With champion.history=true a run keeps that of every generation."
        )
    return path / kept[generation].folder
