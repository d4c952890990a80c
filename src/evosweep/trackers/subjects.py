"""What trackers show of a run besides its generations, and what they show of a report."""

import datetime
import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evosweep.core.errors import InputError
from evosweep.core.nested import flatten
from evosweep.record import layout
from evosweep.record.files import files_in
from evosweep.record.reader import Run
from evosweep.trackers import project
from evosweep.trackers.environment import project_root
from evosweep.trackers.generations import last_settled, searched, task_scores
from evosweep.trackers.names import digest, key
from evosweep.trackers.tracker import State, Subject, Table

TABLE_ROWS = 5_000
"""Tables are for browsing and cost W&B time by the cell. The artifacts hold every row."""

_LINEAGE = ["generation", "member", "parent", "hp_parent", layout.TURN, "fitness", "env_steps"]
_RECORD = (layout.CONFIG, layout.MANIFEST, layout.SUMMARY, layout.SCHEDULE, *layout.GROWING_TABLES)


def run_subject(run: Run, study: str) -> Subject:
    manifest = run.manifest
    # The id becomes part of file names and queries, and the folder may be someone else's.
    if not str(manifest.get("run_id", "")).isalnum():
        raise InputError(f"{run.path / layout.MANIFEST} has no run_id of letters and digits.")
    sources = {k: manifest.get(k) for k in ("fingerprint", "git", "dvc", "versions", "devices")}
    return Subject(
        id=manifest["run_id"],
        kind="training",
        name=manifest["name"],
        study=study,
        started=_seconds(manifest["attempts"][0]["started"]),
        config=run.config,
        provenance={k: str(v) for k, v in flatten(sources).items() if v is not None},
        folder=run.path,
    )


def run_stamp(run: Run, status: str, study: str) -> str:
    """Changes with each attempt and with how it ends, but not while it merely makes progress."""
    attempts = run.manifest["attempts"]
    ending = None if status == "running" else run.summary
    return f"{len(attempts)}-{digest([attempts[-1], status, ending, study])}"


def is_outdated(run: Run, stamp: str | None) -> bool:
    """Whether the stamp comes from a later attempt, so that this folder is an old copy."""
    return stamp is not None and int(stamp.partition("-")[0]) > len(run.manifest["attempts"])


def run_state(run: Run, status: str, stamp: str) -> State:
    attempt = run.manifest["attempts"][-1]
    time = _seconds(attempt["ended"] or attempt["started"])
    if status == "running":
        return State(stamp, status, time)

    last = last_settled(run)
    if attempt["ended"] is None and len(run.timings):  # killed, some time after this
        time = max(time, run.timings["ended"].max())
    artifacts = {
        "record": {name: run.path / name for name in _RECORD if (run.path / name).exists()}
    }
    if status == "finished":
        artifacts["policy"] = files_in(run.path / layout.POLICY)
        checkpoint = files_in(run.path / layout.CHECKPOINTS / str(last))
        artifacts["checkpoint"] = {f"{last}/{name}": file for name, file in checkpoint.items()}
    # A run that was stopped while being continued still holds the champion of fewer generations.
    champion = run.summary["champion"] if status == "finished" else None
    return State(
        stamp=stamp,
        status=status,
        time=time,
        reason=run.summary.get("reason", ""),
        generation=last,
        results=_numbers({"champion": _with_fitness(champion or {})}),
        tables=_tables(run, last) if last else {},
        artifacts={name: files for name, files in artifacts.items() if files},
    )


def report(folder: Path, study: str) -> tuple[Subject, State]:
    if not (folder / "index.html").is_file():
        raise InputError(f"{folder} is not a report: it has no index.html.")
    files = files_in(folder)
    results, tables = {}, {}
    try:
        if "metrics.json" in files:
            results = _numbers(json.loads(files["metrics.json"].read_bytes()))
        if "comparison.csv" in files:
            comparison = pd.read_csv(
                files["comparison.csv"],
                keep_default_na=False,  # an arm may be called "NA"
                na_values=[""],
            )
            tables["comparison"] = _table(comparison)
    except ValueError as error:
        raise InputError(f"The report in {folder} cannot be read: {error}") from None

    hashes = {name: hashlib.sha256(file.read_bytes()).hexdigest() for name, file in files.items()}
    time = files["index.html"].stat().st_mtime
    owner = project.identity(project_root())
    subject = Subject(
        id=digest(["summary", study, owner]),
        kind="summary",
        name="summary",
        study=study,
        started=time,
        provenance={"project": owner},
        former_id=digest(["summary", study]),
    )
    state = State(
        digest(hashes),
        "finished",
        time,
        results=results,
        tables=tables,
        artifacts={"report": files},
    )
    return subject, state


def _with_fitness(champion: Mapping[str, Any]) -> dict[str, Any]:
    """Where a run names no fitness, it is the return."""
    usual = {f"fitness_{name}": champion.get(f"return_{name}") for name in ("mean", "stderr")}
    return {**usual, **champion}


def _tables(run: Run, last: int) -> dict[str, Table]:
    columns = [*_LINEAGE, *task_scores(run.members), *searched(run), layout.FAILURE]
    tables = {"population": run.members[run.members["generation"] <= last].filter(items=columns)}
    if run.summary["status"] == "finished":
        tables["schedule"] = run.schedule().filter(items=columns)
    return {name: _table(table) for name, table in tables.items()}


def _table(frame: pd.DataFrame) -> Table:
    """Python's own numbers, and None for those that JSON cannot hold."""
    frame = frame.tail(TABLE_ROWS)
    valid = frame.notna() & ~frame.isin([np.inf, -np.inf])
    return Table(list(frame.columns), np.where(valid, frame.astype(object), None).tolist())  # type: ignore[call-overload]


def _numbers(nested: Mapping[str, Any]) -> dict[str, float]:
    return {
        key(name): +value  # which makes 1 of true
        for name, value in flatten(nested, "/").items()
        if isinstance(value, int | float) and math.isfinite(value)
    }


def _seconds(time: str) -> float:
    return datetime.datetime.fromisoformat(time).timestamp()
