"""A fork's record begins with its parent's rows. Its manifest says where each run of the line ends.

There, `forks` has an entry for each parent, the oldest first: the generation after which the next
run took over, what that changed, and the parent's config and attempts.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from evosweep.core.errors import InputError, blaming
from evosweep.core.nested import lies_in
from evosweep.core.plan import Fork, scaled_in
from evosweep.record import endings, layout
from evosweep.record.identity import Code, decisive, digest, setting_changes
from evosweep.record.reader import Run, fresh_starts, load_run, read_table

# The parent


def parent_of(fork: Fork) -> Run:
    with blaming("fork.run"):
        return load_run(fork.folder)


def newest(fork: Fork) -> int:
    """The generation of the parent's newest checkpoint."""
    if saved := endings.saved_in(fork.saved_in):
        return saved[0]
    raise InputError(f"fork.run: {fork.run} has no checkpoint to fork from.")


def no_checkpoint(fork: Fork, generation: int) -> InputError:
    saved = ", ".join(map(str, sorted(endings.saved_in(fork.saved_in)))) or "none"
    return InputError(
        f"fork.generation: {fork.run} has no checkpoint of generation {generation}. It has: "
        f"{saved}. With checkpoint.keep_every a run keeps older ones."
    )


def members_at(run: Run, generation: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Their fitness, and their hyperparameters as they were before annealing or the cool-down."""
    rows = read_table(run, layout.MEMBERS).to_pandas().query(f"generation == {generation}")
    columns = (x for x in map(str, rows) if x.startswith(layout.HP) and rows[x].notna().all())
    values = {x.removeprefix(layout.HP): rows[x].to_numpy() for x in columns}
    for name in values.keys() & scaled_in(run.config):
        factor, scaled = endings.factors(run, name)[generation - 1], values.pop(name)
        values |= {name: scaled / factor} if factor else {}
    return rows["fitness"].to_numpy(), values


def untrained_fitness(run: Run) -> float:
    """The members' median in the first generation that was scored as the run's last is."""
    first = min(max(fresh_starts(run), default=0) + 1, run.members["generation"].max())
    fitness = run.members.loc[run.members["generation"] == first, "fitness"]
    return float(fitness[np.isfinite(fitness)].median())


# What a fork knows of it


def changed_keys(parent: Mapping[str, Any], fork: Mapping[str, Any]) -> list[str]:
    """The settings in which two configs differ, apart from their lengths and origins."""
    then, now = decisive(parent), decisive(fork)
    return [k for k in {**then, **now} if then.get(k) != now.get(k) and not lies_in(k, "fork")]


def changes(parent: Mapping[str, Any], fork: Mapping[str, Any]) -> list[str]:
    """Those in words."""
    keys = changed_keys(parent, fork)
    if "scheduler.name" in keys:  # whose own settings say nothing more
        keys = [key for key in keys if key == "scheduler.name" or not lies_in(key, "scheduler")]
    settings = ({key: decisive(config).get(key) for key in keys} for config in (parent, fork))
    return setting_changes(*settings) + ["a new replay buffer"] * (
        not fork["fork"]["replay_buffer"]
    )


def digest_at(run: Run, generation: int) -> str:
    """A hash of how a run came to its population of that generation, wherever the run lies."""
    rows = run.members[run.members["generation"] <= generation].dropna(axis=1, how="all")
    trained = hashlib.sha256(rows.to_csv(index=False).encode()).hexdigest()
    return digest([decisive(run.config), Code.of(run.manifest).results, trained])


def as_parent(run: Run, generation: int, changes: Sequence[str]) -> Run:
    """The run with the entry that a fork of it gets."""
    entry = {
        "generation": generation,
        "changes": list(changes),
        "name": run.manifest["name"],
        "run_id": run.manifest["run_id"],
        "config": run.config,
        "attempts": run.manifest["attempts"],
    }
    return replace(run, manifest=run.manifest | {"forks": [*run.manifest["forks"], entry]})
