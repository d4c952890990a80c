"""What trackers show of a run besides its generations, and what they show of a report."""

import datetime
import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evosweep.core.errors import InputError
from evosweep.core.nested import flatten
from evosweep.record import endings, layout
from evosweep.record.files import files_in
from evosweep.record.ratings import who_beats_whom
from evosweep.record.reader import Run, load_run, scored_champion
from evosweep.trackers.environment import identity, project_root
from evosweep.trackers.generations import distributions, last_settled, searched, task_scores
from evosweep.trackers.tracker import State, Subject, Table, arm_of, digest, key, name_in_study

TABLE_ROWS = 5_000
"""Tables are for browsing and cost W&B time by the cell. The artifacts hold every row."""

_EDITION = 2  # raised when trackers get more of a record, so that `sync` sends it again
_REDRAW_SECONDS = 60
_COLUMNS = ("generation", "member", "fitness")
_LINEAGE = ("parent", "hp_parent", "turn", "env_steps", layout.REASON)
_RECORD = (
    *(layout.CONFIG, layout.WANDB, layout.SCHEDULE, *layout.GROWING_TABLES),
    *(layout.MANIFEST, layout.SUMMARY),  # last, because they say what the others are
)


def run_subject(run: Run, study: str) -> Subject:
    manifest = run.manifest
    # The id becomes part of file names and queries, and the folder may be someone else's.
    if not str(manifest.get("run_id", "")).isalnum():
        raise InputError(f"{run.path / layout.MANIFEST} has no run_id of letters and digits.")
    sources = {k: manifest.get(k) for k in ("fingerprint", "git", "dvc", "versions", "devices")}
    for parent in manifest["forks"][-1:]:
        sources["parent"] = {key: parent[key] for key in ("name", "run_id", "generation")}
    name = _name_in_study(run)
    return Subject(
        id=manifest["run_id"],
        kind="training",
        name=name or manifest["name"],
        study=study,
        started=_seconds(manifest["attempts"][0]["started"]),
        config=run.config,
        provenance={k: str(v) for k, v in flatten(sources).items() if v is not None},
        folder=run.path,
        arm=name and arm_of(name),
    )


def run_stamp(run: Run, status: str, study: str) -> str:
    """Changes with each attempt and with how it ends, and once a minute while it trains."""
    attempts = run.manifest["attempts"]
    progress: Any = run.summary
    if status == "running":
        progress = (
            math.ceil(run.timings["elapsed"].max() / _REDRAW_SECONDS) if len(run.timings) else 0
        )
    shown = [attempts[-1], status, progress, study, _name_in_study(run), _EDITION]
    return f"{len(attempts)}-{digest(shown)}"


def is_outdated(run: Run, stamp: str | None) -> bool:
    """Whether the stamp comes from a later attempt, so that this folder is an old copy."""
    return stamp is not None and int(stamp.partition("-")[0]) > len(run.manifest["attempts"])


def run_state(run: Run, status: str, stamp: str, checkpoints: Path) -> State:
    attempt = run.manifest["attempts"][-1]
    time = _seconds(attempt["ended"] or attempt["started"])
    if status == "running":
        return State(stamp, status, time, distributions=distributions(run))

    last = last_settled(run)
    if attempt["ended"] is None and len(run.timings):  # killed, some time after this
        time = max(time, run.timings["ended"].max())
    return State(
        stamp=stamp,
        status=status,
        time=time,
        reason=run.summary.get("reason", ""),
        generation=last,
        results=_numbers({"champion": scored_champion(run) or {}}),
        tables=_tables(run, last) if last else {},
        distributions=distributions(run),
        artifacts=_artifacts(run, checkpoints),
    )


def report(folder: Path, study: str, runs: Sequence[Path]) -> tuple[Subject, State]:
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
    owner = identity(project_root())
    current = [run_subject(load_run(run), study) for run in runs]
    names = {run.id: run.name for run in current}
    subject = Subject(
        id=digest(["summary", study, owner]),
        kind="summary",
        name="summary",
        study=study,
        started=time,
        provenance={"project": owner},
    )
    state = State(
        digest([hashes, names, _EDITION]),
        "finished",
        time,
        results=results,
        tables=tables,
        artifacts={"report": files},
        runs=names,
    )
    return subject, state


def _name_in_study(run: Run) -> str | None:
    """A study trains a run in another folder than the one that its config names."""
    trained_for = run.config.get("run_dir") or ""
    return name_in_study(run.path.absolute().as_posix()) or name_in_study(trained_for)


def _artifacts(run: Run, checkpoints: Path) -> dict[str, dict[str, Path]]:
    """All that evaluating and resuming need, and none of the user's own files in the folder."""
    saved = endings.needed(run, checkpoints, run.summary["generations"])
    record = {name: run.path / name for name in _RECORD if (run.path / name).exists()}
    groups = {
        "checkpoint": {
            k: x for each in saved for k, x in _files_below(checkpoints, each.name).items()
        },
        "policy": files_in(run.path / layout.POLICY),
        "record": _files_below(run.path, layout.POLICIES) | record,
    }
    return {name: files for name, files in groups.items() if files}


def _files_below(top: Path, folder: str) -> dict[str, Path]:
    return {f"{folder}/{name}": file for name, file in files_in(top / folder).items()}


def _tables(run: Run, last: int) -> dict[str, Table]:
    columns = [*_COLUMNS, *searched(run), *_LINEAGE, *task_scores(run.members), layout.FAILURE]
    tables = {"population": run.members[run.members["generation"] <= last].filter(items=columns)}
    if run.summary["status"] == "finished":
        tables["schedule"] = run.schedule().filter(items=columns)
    if (results := who_beats_whom(run)) is not None:
        tables["who_beats_whom"] = results.round(2).reset_index(names="player")
    return {name: _table(table) for name, table in tables.items()}


def _table(frame: pd.DataFrame) -> Table:
    rows = frame.tail(TABLE_ROWS).astype(object).to_numpy().tolist()
    return Table(_headings(list(frame.columns)), [list(map(_cell, row)) for row in rows])


def _cell(value: Any) -> Any:
    """None for what JSON cannot hold. With more digits, a narrow cell would hide the exponent."""
    if isinstance(value, float):
        return float(f"{value:.12g}") if math.isfinite(value) else None
    return None if pd.isna(value) else value


def _headings(columns: Sequence[str]) -> list[str]:
    """A viewer takes a dot for a path into the cell, and then shows it blank."""
    plain = [column.replace(".", "/") for column in columns]
    return [
        heading if plain.count(heading) == 1 else f"{heading}_{digest(column)[:6]}"
        for heading, column in zip(plain, columns, strict=True)
    ]


def _numbers(nested: Mapping[str, Any]) -> dict[str, float]:
    return {
        key(name): +value  # which makes 1 of true
        for name, value in flatten(nested, "/").items()
        if isinstance(value, int | float) and math.isfinite(value)
    }


def _seconds(time: str) -> float:
    return datetime.datetime.fromisoformat(time).timestamp()
