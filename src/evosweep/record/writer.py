"""Writing a run folder. The caller holds its lock."""

import dataclasses
import datetime
import socket
import uuid
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evosweep.record import layout
from evosweep.record.files import (
    as_json,
    as_yaml,
    clear_unfinished,
    keep_only,
    read_tree,
    write_bytes,
    write_json,
    write_together,
)
from evosweep.record.front import entries_of, front_of
from evosweep.record.identity import Code, provenance
from evosweep.record.policy import Entry, entries_in, finalists_of, keep_entries, leaders
from evosweep.record.reader import Run, champion_generation, load_run, read_table, since_fork
from evosweep.record.standings import ancestry

_UNKNOWN = Code()


class Recorder:
    """Collects rows in memory and replaces each table whole, so readers never see half of one.

    The champion, policy and schedule of a finished run stay until `finish` replaces them.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows: dict[str, list[pa.Table]] = {name: [] for name in layout.GROWING_TABLES}
        self._policies: dict[Path, bytes] = {}
        self._manifest: dict[str, Any] = {}
        self._totals: dict[str, int] = {}
        self._result: dict[str, Any] = {"champion": None}

    def begin(
        self,
        config: Mapping[str, Any],
        *,
        name: str,
        fingerprint: str,
        devices: Mapping[str, Any],
        numerics: Mapping[str, Any] = {"deterministic": True},
        code: Code = _UNKNOWN,
        differences: Sequence[str] = (),
        generation: int = 0,
        env_steps: int = 0,
        scoring_steps: int = 0,
        exact: bool = True,
        goes_back: bool = False,
        parent: Run | None = None,
    ) -> None:
        """Starts an attempt after `generation`, and forgets what earlier attempts did beyond it.

        Args:
            differences: How the code differs from that of the attempt before.
            exact: Whether the attempt continues just as the one before it would have.
            goes_back: Whether it will train recorded generations otherwise. Trackers cannot take
                those back, so it gets a new id.
            parent: The run whose rows and policies it begins with, from `forks.as_parent`.
        """
        clear_unfinished(self.path)
        known: dict[str, Any] = {"run_id": uuid.uuid4().hex, "asked": {}}
        known |= {"attempts": [], "forks": []}
        if (self.path / layout.MANIFEST).exists():
            earlier = _upgraded(load_run(self.path))
            self._take_over(earlier, generation)
            known = earlier.manifest | ({"run_id": known["run_id"]} if goes_back else {})
        if parent:
            known = known | {"forks": parent.manifest["forks"]}
            self._take_rows(parent, generation)
        origin = _origin(devices, numerics, code)
        attempt = _attempt(config, generation, exact, differences, origin)
        # A command knows nothing of the script that began the run, whose later edits still count.
        code = dataclasses.replace(
            code, sources=known.get("code", {}).get("sources", {}) | code.sources
        )
        self._manifest = {
            "format_version": layout.FORMAT_VERSION,
            "run_id": known["run_id"],
            "name": name,
            "fingerprint": fingerprint,
            "code": dataclasses.asdict(code),
            "asked": known["asked"],
            "forks": known["forks"],
            **origin,
            "attempts": [*known["attempts"], attempt],
        }
        self.commit(generation, env_steps, scoring_steps)
        write_bytes(self.path / layout.CONFIG, as_yaml(config))
        # Last, because a folder with a manifest counts as a run.
        write_json(self.path / layout.MANIFEST, self._manifest)
        for table in reversed(layout.GROWING_TABLES):
            if not self._rows[table]:
                (self.path / table).unlink(missing_ok=True)
        if parent:
            self._take_policies(parent, generation)
        self.flush()

    def append(self, table: str, columns: Mapping[str, Any]) -> None:
        """Adds rows, in memory. Masked entries of a NumPy array become nulls."""
        self._rows[table].append(pa.table(dict(columns)))

    def keep(self, entry: Entry, policy: Mapping[str, bytes]) -> None:
        """Adds a policy's files, in memory."""
        self._policies |= {self.path / entry.folder / name: x for name, x in policy.items()}

    def keep_only(self, entries: Collection[Entry]) -> None:
        """Deletes the other policies, but for the finalists of a result that still stands."""
        staying = {*entries, *finalists_of(self._result["champion"])}
        keep_entries(self.path, staying)
        folders = {self.path / entry.folder for entry in staying}
        self._policies = {k: x for k, x in self._policies.items() if folders & set(k.parents)}

    def flush(self) -> None:
        # The policies first: a row is what says that one is there.
        for path, content in self._policies.items():
            write_together({path: content})
        self._policies.clear()
        for name, pieces in self._rows.items():
            if pieces:
                # A column that appears later is null in the rows before.
                joined = pa.concat_tables(pieces, promote_options="permissive")
                # One chunk, so that the bytes do not depend on when the rows arrived.
                pieces[:] = [joined.combine_chunks()]
                write_bytes(self.path / name, _as_parquet(pieces[0]))

    def commit(self, generation: int, env_steps: int, scoring_steps: int = 0) -> None:
        """Notes that a checkpoint holds `generation`, so rows up to it will not be redone."""
        self._totals = {
            "generations": generation,
            "env_steps": env_steps,
            "training_steps": env_steps - scoring_steps,
            "scoring_steps": scoring_steps,
        }
        write_json(
            self.path / layout.SUMMARY, {"status": "running", **self._totals, **self._result}
        )

    def finish(
        self,
        champion: Mapping[str, Any],
        policy: Mapping[str, bytes] = {},
        stopped_by: str = "generations",
    ) -> None:
        """Ends the attempt as `finished`, with the files of `policy/` by name."""
        self.flush()
        members = load_run(self.path).members
        schedule = ancestry(members, champion["member"], champion["generation"])
        files = {f"{layout.POLICY}/{name}": content for name, content in policy.items()}
        files[layout.SCHEDULE] = _as_parquet(
            pa.table({c: schedule[c].to_numpy() for c in schedule})
        )
        self._end("finished", {"champion": dict(champion), "stopped_by": stopped_by}, files)
        self._result = {"champion": dict(champion)}
        # A trainer may have saved an earlier champion under other names.
        keep_only(self.path / layout.POLICY / layout.TRAINER, [self.path / name for name in files])

    def stop(self, status: str, reason: str) -> None:
        """Ends the attempt as `interrupted` or `failed`."""
        self._end(status, self._result | {"reason": reason}, {})

    def _end(self, status: str, details: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        self._manifest["attempts"][-1].update(ended=_now(), status=status)
        summary = {"status": status, **self._totals, **details}
        _replace(self.path, files, self._manifest, summary)

    def _take_over(self, earlier: Run, generation: int) -> None:
        finished_at = champion_generation(earlier)
        if finished_at:
            assert generation >= finished_at, "a finished run is trained again aside, not in place"
            self._result = {
                "champion": earlier.summary["champion"],
                "champion_generation": finished_at,
            }
        self._take_rows(earlier, generation)

    def _take_rows(self, run: Run, generation: int) -> None:
        for name in layout.GROWING_TABLES:
            if generation and (run.path / name).exists():
                rows = read_table(run, name).filter(pc.field("generation") <= generation)
                self._rows[name] = [rows] if len(rows) else []

    def _take_policies(self, parent: Run, generation: int) -> None:
        front = entries_of(front_of(parent.config, since_fork(parent, parent.members, generation)))
        for entry in entries_in(parent.path) & {*leaders(parent), *front}:
            if entry.generation <= generation:
                files = read_tree(parent.path / entry.folder).items()
                write_together({self.path / entry.folder / name: x for name, x in files})


class SilentRecorder(Recorder):
    """For every process of a run but the first."""

    def _nothing(self, *args: Any, **kwargs: Any) -> None:
        pass

    begin = append = keep = keep_only = flush = commit = finish = stop = _nothing


def record_new_score(
    run: Run,
    config: Mapping[str, Any],
    score: Mapping[str, Any],
    devices: Mapping[str, Any],
    numerics: Mapping[str, Any],
    code: Code,
    differences: Sequence[str],
) -> None:
    """Gives a finished run's champion another score. The run never stops being finished."""
    run = _upgraded(run)
    origin = _origin(devices, numerics, code)
    attempt = _attempt(config, run.summary["generations"], not differences, differences, origin)
    attempts = [*run.manifest["attempts"], attempt | {"ended": _now(), "status": "finished"}]
    summary = run.summary | {"champion": run.summary["champion"] | score}
    files = {layout.CONFIG: as_yaml(config)}
    _replace(run.path, files, run.manifest | {"attempts": attempts}, summary)


def _upgraded(run: Run) -> Run:
    """Rewrites an earlier format as it is read, before the record is added to in today's.

    Policies and checkpoints stay, since each names its own format.
    """
    if run.manifest["format_version"] == layout.FORMAT_VERSION:
        return run
    tables = [name for name in layout.GROWING_TABLES if (run.path / name).exists()]
    files = {name: _as_parquet(read_table(run, name)) for name in tables}
    files[layout.CONFIG] = as_yaml(run.config)
    files[layout.SUMMARY] = as_json(run.summary)
    # Last, because it says how the others are read.
    files[layout.MANIFEST] = as_json(run.manifest | {"format_version": layout.FORMAT_VERSION})
    write_together({run.path / name: content for name, content in files.items()})
    return load_run(run.path)


def _replace(folder: Path, files: Mapping[str, bytes], manifest: Any, summary: Any) -> None:
    """The summary comes last, because it says what the other files are."""
    files = {**files, layout.MANIFEST: as_json(manifest), layout.SUMMARY: as_json(summary)}
    write_together({folder / name: content for name, content in files.items()})


def _origin(devices: Mapping[str, Any], numerics: Mapping[str, Any], code: Code) -> dict[str, Any]:
    return {**provenance(code.libraries), "devices": dict(devices), "numerics": dict(numerics)}


def _attempt(
    config: Mapping[str, Any],
    generation: int,
    exact: bool,
    differences: Sequence[str],
    origin: Mapping[str, Any],
) -> dict[str, Any]:
    return {
        "started": _now(),
        "ended": None,
        "status": "running",
        "host": socket.gethostname(),
        "resumed_from": generation,
        "limits": {key: config[key] for key in ("generations", "stop") if key in config},
        "exact": exact and origin["numerics"]["deterministic"],
        "differences": list(differences),
        **origin,
    }


def _as_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return bytes(sink.getvalue())


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
