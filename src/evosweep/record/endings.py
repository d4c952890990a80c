"""A run's ending: its last generations, in which the training depends on how long the run is.

A longer run trains those generations otherwise. So the checkpoint before them is kept, the longer
run goes on from there, and what the shorter one ended with is set aside in `endings/`.
"""

import bisect
import itertools
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from evosweep.core.plan import Plan, Standing, StopRules
from evosweep.record import layout
from evosweep.record.files import files_in, write_together
from evosweep.record.front import entries_of
from evosweep.record.policy import entries_in, finalists_of, leaders
from evosweep.record.reader import Run, forked_at, load_run
from evosweep.record.standings import standings

_SET_ASIDE = (
    *(layout.CONFIG, layout.SUMMARY, layout.MANIFEST, layout.SCHEDULE),
    *layout.GROWING_TABLES,
)

# How each recorded generation was trained


def plan_of(config: Mapping[str, Any]) -> Plan:
    """A resolved config, as far as its length and its factors go."""
    given: dict[str, Any] = {key: config[key] for key in Plan.model_fields if key in config}
    given["stop"] = StopRules(**config["stop"])
    return Plan.model_construct(**given)


def limits_of(run: Run, attempt: Mapping[str, Any]) -> tuple[float | None, ...]:
    return plan_of(run.config | attempt.get("limits", {})).limits


def as_trained(run: Run) -> Iterator[tuple[Plan, Standing]]:
    """For each generation, the plan of the attempt that trained it, and the standing before."""
    line: list[Any] = [*run.manifest["forks"], run.manifest | {"config": run.config}]
    attempts = [attempt for each in line for attempt in each["attempts"]]
    plans = [plan_of(x["config"] | y.get("limits", {})) for x in line for y in x["attempts"]]
    # An attempt forgets all that lies beyond where it starts.
    starts = [*itertools.accumulate((x["resumed_from"] for x in reversed(attempts)), min)][::-1]
    for before in itertools.islice(standings(run, _recorded(run)), _recorded(run)):
        yield plans[bisect.bisect_right(starts, before.generation) - 1], before


def _own(run: Run) -> Iterator[tuple[Plan, Standing]]:
    """A fork cannot go back beyond its start."""
    return itertools.islice(as_trained(run), forked_at(run), None)


def factors(run: Run, name: str) -> np.ndarray:
    """For each generation, what a hyperparameter's recorded value is over the scheduler's."""
    return np.array([plan.factor(name, before) for plan, before in as_trained(run)])


def differing(run: Run, plan: Plan) -> set[int]:
    """The recorded generations that the plan would have trained otherwise."""
    if not plan.has_ending:
        return set()
    return {x.generation + 1 for then, x in _own(run) if then.ending(x) != plan.ending(x)}


# Which checkpoints to go on from, and so to keep


def saved_in(checkpoints: Path | None) -> list[int]:
    """The generations that have a checkpoint there, newest first."""
    names = (
        [path.name for path in checkpoints.iterdir()]
        if checkpoints and checkpoints.exists()
        else []
    )
    return sorted(map(int, filter(str.isdecimal, names)), reverse=True)


def best_first(saved: Collection[int], differing: Collection[int]) -> list[int]:
    """From the newest. One that was trained otherwise is the last resort, which saves the work."""
    return sorted(saved, key=lambda generation: (generation in differing, -generation))


def start_of(run: Run, plan: Plan, checkpoints: Path | None) -> int:
    """The generation from which the plan would go on, if no checkpoint is damaged."""
    return next(iter(best_first(saved_in(checkpoints), differing(run, plan))), 0)


def goes_back(run: Run, plan: Plan, checkpoints: Path | None) -> bool:
    """Whether a new length gives a finished run another ending, and it can still have that one."""
    if limits_of(run, run.manifest["attempts"][-1]) == plan.limits:
        return False
    changed = differing(run, plan)
    return run.summary["generations"] in changed and bool({*saved_in(checkpoints)} - changed)


def saved_before_ending(run: Run, checkpoints: Path, last: int) -> int:
    """The newest checkpoint, up to `last`, that the run's length had no part in, or else 0."""
    ending = set()
    if plan_of(run.config).has_ending:
        ending = {x.generation + 1 for plan, x in _own(run) if plan.is_ending(x)}
    return next((x for x in saved_in(checkpoints) if x <= last and x not in ending), 0)


def lasting_until(last: int, keep_every: int | None) -> range:
    return range(keep_every, last + 1, keep_every) if keep_every else range(0)


def needed(run: Run, checkpoints: Path, last: int) -> list[Path]:
    """The checkpoints that let a run go on after `last` at any length, and those to fork from."""
    lasting = lasting_until(last, run.config["checkpoint"]["keep_every"])
    generations = sorted({last, saved_before_ending(run, checkpoints, last), *lasting})
    return [path for x in generations if (path := checkpoints / str(x)).is_dir()]


# The endings that a run has left behind


def earlier(folder: Path) -> list[Run]:
    manifests = sorted((folder / layout.ENDINGS).glob(f"[!.]*/{layout.MANIFEST}"))
    return [load_run(file.parent) for file in manifests]


def set_aside(source: Path, folder: Path) -> None:
    """Copies a run into the `endings/` of `folder`, once, with only its best policies."""
    run, top = load_run(source), folder / layout.ENDINGS
    same_id = (x for x in earlier(folder) if x.manifest["run_id"] == run.manifest["run_id"])
    if _recorded(run) in map(_recorded, same_id):
        return
    fitness = leaders(run)
    fittest = sorted(entries_in(source) & fitness.keys(), key=lambda x: (fitness[x], x))[-1:]
    front = entries_in(source) & set(entries_of(run.pareto()))
    entries = [*finalists_of(run.summary["champion"]), *fittest, *front]
    names = [name for name in _SET_ASIDE if (source / name).exists()]
    for policy in (layout.POLICY, *(entry.folder for entry in entries)):
        names += [f"{policy}/{name}" for name in files_in(source / policy)]

    partial = top / ".partial"
    shutil.rmtree(partial, ignore_errors=True)  # what a kill left
    for name in names:
        write_together({partial / name: (source / name).read_bytes()})
    places = (top / f"{_recorded(run)}{f'-{n}' * (n > 1)}" for n in itertools.count(1))
    partial.rename(next(place for place in places if not place.exists()))


def _recorded(run: Run) -> int:
    return 0 if run.members.empty else int(run.members["generation"].iloc[-1])
