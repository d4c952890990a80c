"""Reading run folders, finished or not. Nothing in a folder is ever executed."""

from __future__ import annotations

import bisect
import contextlib
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from evosweep.core.errors import InputError
from evosweep.core.nested import check_yaml
from evosweep.record import layout, migrations
from evosweep.record.files import is_locked

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


@dataclass(frozen=True)
class Run:
    """A run folder. Tables are read when first used; call `load_run` again to see newer rows."""

    path: Path
    config: dict[str, Any]
    manifest: dict[str, Any]
    summary: dict[str, Any]

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def status(self) -> str:
        """`finished`, `running`, `interrupted` or `failed`. A killed run is `interrupted`."""
        status: str = self.summary["status"]
        return "interrupted" if status == "running" and not is_locked(self.path) else status

    @cached_property
    def members(self) -> pd.DataFrame:
        """One row per generation and member."""
        rows = read_table(self, layout.MEMBERS).to_pandas()
        return _with_all_values(self, rows) if self.manifest["forks"] else rows

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """One row per candidate of an evolutionary learner. Empty for other learners."""
        return read_table(self, layout.CANDIDATES).to_pandas()

    @cached_property
    def games(self) -> pd.DataFrame:
        """One row for each member of a league and each opponent that it played for its rating."""
        return read_table(self, layout.GAMES).to_pandas()

    @cached_property
    def evaluations(self) -> pd.DataFrame:
        """The fittest member's score on independent episodes, every `eval.every` generations."""
        return read_table(self, layout.EVALUATIONS).to_pandas()

    @cached_property
    def timings(self) -> pd.DataFrame:
        """How long each generation took, and when it ended."""
        return read_table(self, layout.TIMINGS).to_pandas()

    def schedule(self) -> pd.DataFrame:
        """The hyperparameters that the champion's ancestors trained with, per generation.

        While a run is unfinished, the latest generation's fittest member stands in for it.

        Returns:
            A row for each generation, with a column `hp.<name>` for each hyperparameter.

        Examples:
            >>> run.schedule().plot(x="generation", y="hp.lr", logy=True)
        """
        from evosweep.record.standings import ancestry, fittest_rows

        members = self.members
        if members.empty:
            raise InputError(f"{self.path} has no schedule yet: no generation has finished.")
        if self.summary["status"] == "finished":
            chosen = self.summary["champion"]
            return ancestry(members, chosen["member"], chosen["generation"])
        return ancestry(members, int(fittest_rows(members)["member"].iloc[-1]))

    def pareto(self) -> pd.DataFrame:
        """The policies that no other dominates in the metrics that compete, such as a reward's.

        Returns:
            Their rows of `members`, from the best in the first of those metrics down. The column
                `policy` has the folder of each, for `load_policy` or `load_trainer`.

        Examples:
            >>> policies = [evosweep.load_policy(folder) for folder in run.pareto()["policy"]]
        """
        from evosweep.record.front import entries_of, front_of

        front = front_of(self.config, since_fork(self, self.members)).reset_index(drop=True)
        return front.assign(policy=[str(self.path / entry.folder) for entry in entries_of(front)])


def load_run(path: str | os.PathLike[str]) -> Run:
    """Opens a run folder of any format so far, as one of today's."""
    folder = Path(path)
    if not (folder / layout.MANIFEST).is_file():
        raise InputError(f"{folder} is not a run folder: it has no {layout.MANIFEST}.")
    manifest = _read(folder / layout.MANIFEST, json.loads)
    version = manifest.get("format_version")
    if not isinstance(version, int):
        raise InputError(f"{folder} is not a run folder: its manifest has no format_version.")
    check_version(folder, version)
    config = _read(folder / layout.CONFIG, _parse_yaml)
    summary = _read(folder / layout.SUMMARY, json.loads)
    with _migrating(folder):
        manifest = migrations.with_todays_entries(manifest)
        if version < 2:
            stored = Run(folder, migrations.with_todays_keys(config), manifest, summary)
            members = partial(read_table, stored, layout.MEMBERS)
            config, manifest, summary = migrations.to_2(config, manifest, summary, members)
        return Run(folder, migrations.with_todays_keys(config), manifest, summary)


def newest_record(folder: Path) -> Path:
    """A run's folder, or the one in it where the run that is to replace its result is trained."""
    aside = folder / layout.RETRAINING
    return aside if (aside / layout.MANIFEST).exists() else folder


def read_table(run: Run, name: str) -> pa.Table:
    """One of a run's tables in today's format, or an empty one if the run has not written it."""
    import pyarrow as pa  # which a command that reads no table need not wait for
    import pyarrow.parquet as pq

    path = run.path / name
    if not path.exists():
        return pa.table({})
    try:
        # One handle for the whole read, because a running run replaces the file.
        with path.open("rb") as file:
            table = pq.ParquetFile(file).read()
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    if run.manifest["format_version"] < 2:
        with _migrating(path):
            return migrations.table_to_2(name, table, run.config)
    return table


def check_version(folder: Path, version: int) -> None:
    if version > layout.FORMAT_VERSION:
        raise InputError(
            f"{folder} has format version {version}, and this evosweep reads up to version "
            f"{layout.FORMAT_VERSION}. Upgrade evosweep."
        )


def champion_generation(run: Run) -> int:
    """The generation after which `policy/` was chosen, or 0. A continued run is past it."""
    if run.summary["status"] == "finished":
        return int(run.summary["generations"])
    return int(run.summary["champion_generation"]) if run.summary["champion"] else 0


def forked_at(run: Run) -> int:
    """The last generation that another run has trained, or 0."""
    return max((int(fork["generation"]) for fork in run.manifest["forks"]), default=0)


def fresh_starts(run: Run) -> list[int]:
    """The generations after which a fork changed something, so that earlier scores do not count."""
    return [fork["generation"] for fork in run.manifest["forks"] if fork["changes"]]


def since_fork(run: Run, table: pd.DataFrame, last: float = math.inf) -> pd.DataFrame:
    """The rows up to a generation, but for those before the last fork that changed something."""
    if table.empty or not (fresh_starts(run) or last < math.inf):
        return table
    first = max(fresh_starts(run), default=0) + 1
    return table[table["generation"].between(first, last)]


def scored_champion(run: Run) -> dict[str, Any] | None:
    """None for a run that is being continued, whose champion is that of fewer generations."""
    return run.summary["champion"] if run.summary["status"] == "finished" else None


def find_runs(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Every run folder at or below the paths, once each. Hidden folders are not entered."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not path.is_dir():
            raise InputError(f"{path} is not a folder.")
        for folder in _run_folders(path):
            found.setdefault(folder.resolve(), folder)
    return list(found.values())


def require_runs(paths: Sequence[Path]) -> list[Path]:
    """Like `find_runs`, where a path with no run is a mistake."""
    if not paths:
        raise InputError("No run is given.")
    for path in paths:
        if not find_runs([path]):
            raise InputError(f"There is no run at or below {path}.")
    return find_runs(paths)


def _with_all_values(run: Run, rows: pd.DataFrame) -> pd.DataFrame:
    """Fills in a hyperparameter for those runs of a fork's line in which it was none."""
    from evosweep.core.goal import TASK_WEIGHT, WEIGHT  # NumPy, which only tables need

    ends = [fork["generation"] for fork in run.manifest["forks"]]
    configs = [*(fork["config"] for fork in run.manifest["forks"]), run.config]

    def filled(column: str) -> pd.Series:
        name = column.removeprefix(layout.HP)
        unweighed = float(name == TASK_WEIGHT) if name.startswith(WEIGHT) else None
        values = [config["learner"].get(name, unweighed) for config in configs]
        in_effect = rows["generation"].map(lambda x: values[bisect.bisect_left(ends, x)])
        return rows[column].mask(rows[column].isna() & in_effect.notna(), in_effect).infer_objects()

    gaps = [x for x in map(str, rows) if x.startswith(layout.HP) and rows[x].isna().any()]
    return rows.assign(**{column: filled(column) for column in gaps})


@contextlib.contextmanager
def _migrating(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"{path} cannot be read: its record lacks {error}.") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def _run_folders(top: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        if layout.MANIFEST in files and layout.CONFIG in files:
            subfolders.clear()
            yield Path(folder)


def _parse_yaml(text: bytes) -> Any:
    check_yaml(text, partial(yaml.parse, Loader=yaml.CSafeLoader))
    return yaml.load(text, yaml.CSafeLoader)


def _read(path: Path, parse: Callable[[bytes], Any]) -> dict[str, Any]:
    try:
        content = parse(path.read_bytes())
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} cannot be read: it does not hold keys and values.")
    return content
