"""Writing a run folder. The caller holds its lock."""

import datetime
import shutil
import socket
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

from evosweep.record import layout
from evosweep.record.files import replacing, write_bytes, write_json
from evosweep.record.provenance import provenance
from evosweep.record.reader import load_run


class Recorder:
    """Collects rows in memory and replaces each table whole, so readers never see half of one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows: dict[str, list[pa.Table]] = {name: [] for name in layout.GROWING_TABLES}
        self._manifest: dict[str, Any] = {}
        self._progress = {"generations": 0, "env_steps": 0}

    def begin(
        self,
        config: Mapping[str, Any],
        *,
        name: str,
        fingerprint: str,
        devices: Mapping[str, Any],
        generation: int = 0,
        env_steps: int = 0,
        exact: bool = True,
    ) -> None:
        """Starts an attempt after `generation`, and forgets what earlier attempts did beyond it.

        Args:
            exact: Whether the attempt continues just as the one before it would have.
        """
        earlier = load_run(self.path).manifest if (self.path / layout.MANIFEST).exists() else {}
        origin = {**provenance(), "devices": dict(devices)}
        attempt = {
            "started": _now(),
            "ended": None,
            "status": "running",
            "host": socket.gethostname(),
            "resumed_from": generation,
            "exact": exact,
            **origin,
        }
        self._manifest = {
            "format_version": layout.FORMAT_VERSION,
            "run_id": earlier.get("run_id", uuid.uuid4().hex),
            "name": name,
            "fingerprint": fingerprint,
            **origin,
            "attempts": [*earlier.get("attempts", []), attempt],
        }
        self.commit(generation, env_steps)
        _write_config(self.path, config)
        # Last, because a folder with a manifest counts as a run.
        write_json(self.path / layout.MANIFEST, self._manifest)
        self._rewind(generation)

    def append(self, table: str, columns: Mapping[str, Any]) -> None:
        """Adds rows, in memory. Masked entries of a NumPy array become nulls."""
        self._rows[table].append(pa.table(dict(columns)))

    def flush(self) -> None:
        for name, pieces in self._rows.items():
            if pieces:
                # One chunk, so that the bytes do not depend on when the rows arrived.
                pieces[:] = [pa.concat_tables(pieces).combine_chunks()]
                self._write_table(name, pieces[0])

    def commit(self, generation: int, env_steps: int) -> None:
        """Notes that a checkpoint holds `generation`, so rows up to it will not be redone."""
        self._progress = {"generations": generation, "env_steps": env_steps}
        write_json(self.path / layout.SUMMARY, self._summary("running"))

    def finish(self, champion: Mapping[str, Any]) -> None:
        self.flush()
        schedule = load_run(self.path).schedule()
        self._write_table(layout.SCHEDULE, pa.table({c: schedule[c].to_numpy() for c in schedule}))
        self._end("finished", champion=dict(champion))

    def stop(self, status: str, reason: str) -> None:
        """Ends the attempt as `interrupted` or `failed`."""
        self._end(status, reason=reason)

    def _end(self, status: str, **details: Any) -> None:
        self._manifest["attempts"][-1].update(ended=_now(), status=status)
        write_json(self.path / layout.MANIFEST, self._manifest)
        write_json(self.path / layout.SUMMARY, self._summary(status) | details)

    def _summary(self, status: str) -> dict[str, Any]:
        return {"status": status, **self._progress, "champion": None}

    def _rewind(self, generation: int) -> None:
        (self.path / layout.SCHEDULE).unlink(missing_ok=True)
        if (self.path / layout.POLICY).exists():
            shutil.rmtree(self.path / layout.POLICY)
        for name in reversed(layout.GROWING_TABLES):
            path = self.path / name
            if generation and path.exists():
                kept = pq.ParquetFile(path).read().filter(pc.field("generation") <= generation)
                self._rows[name] = [kept] if len(kept) else []
            if not self._rows[name]:
                path.unlink(missing_ok=True)
        self.flush()

    def _write_table(self, name: str, table: pa.Table) -> None:
        with replacing(self.path / name) as file:
            pq.write_table(table, file)


def _write_config(folder: Path, config: Mapping[str, Any]) -> None:
    text = yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True)
    write_bytes(folder / layout.CONFIG, text.encode())


class SilentRecorder(Recorder):
    """For every process of a run but the first."""

    def _nothing(self, *args: Any, **kwargs: Any) -> None:
        pass

    begin = append = flush = commit = finish = stop = _nothing


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
