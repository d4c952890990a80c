"""Reading run folders, finished or not. Nothing in a folder is ever executed."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from evosweep.core.errors import InputError
from evosweep.core.nested import check_yaml
from evosweep.record import layout
from evosweep.record.lock import is_locked

if TYPE_CHECKING:
    import pandas as pd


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
        from evosweep.record import migrations

        return migrations.members(read_table(self.path / layout.MEMBERS), self.config)

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """One row per candidate of an evolutionary learner. Empty for other learners."""
        from evosweep.record import migrations

        return migrations.with_returns(read_table(self.path / layout.CANDIDATES))

    @cached_property
    def evaluations(self) -> pd.DataFrame:
        """The fittest member's score on independent episodes, every `eval.every` generations."""
        from evosweep.record import migrations

        return migrations.evaluations(read_table(self.path / layout.EVALUATIONS))

    @cached_property
    def timings(self) -> pd.DataFrame:
        """How long each generation took, and when it ended."""
        from evosweep.record import migrations

        return migrations.timings(read_table(self.path / layout.TIMINGS))

    def schedule(self) -> pd.DataFrame:
        """The hyperparameters that the champion's ancestors trained with, per generation.

        While a run is unfinished, the latest generation's fittest member stands in for it.

        Returns:
            A row for each generation, with a column `hp.<name>` for each hyperparameter.

        Examples:
            >>> run.schedule().plot(x="generation", y="hp.lr", logy=True)
        """
        from evosweep.core.ranking import champion
        from evosweep.record.lineage import schedule

        members = self.members
        if members.empty:
            raise InputError(f"{self.path} has no schedule yet: no generation has finished.")
        if self.summary["status"] == "finished":
            chosen = self.summary["champion"]
            return schedule(members, chosen["member"], chosen.get("generation"))
        latest = members[members["generation"] == members["generation"].max()]
        return schedule(members, champion(latest["fitness"].to_numpy()))


def load_run(path: str | os.PathLike[str]) -> Run:
    """Opens a run folder."""
    folder = Path(path)
    if not (folder / layout.MANIFEST).is_file():
        raise InputError(f"{folder} is not a run folder: it has no {layout.MANIFEST}.")
    manifest = _read(folder / layout.MANIFEST, json.loads)
    version = manifest.get("format_version")
    if not isinstance(version, int):
        raise InputError(f"{folder} is not a run folder: its manifest has no format_version.")
    if version > layout.FORMAT_VERSION:
        raise InputError(
            f"{folder} has format version {version}, and this evosweep reads up to version "
            f"{layout.FORMAT_VERSION}. Upgrade evosweep."
        )
    config = _read(folder / layout.CONFIG, _parse_yaml)
    return Run(folder, config, manifest, _read(folder / layout.SUMMARY, json.loads))


def champion_generation(run: Run) -> int:
    """The generation after which `policy/` was chosen, or 0. A continued run is past it."""
    summary = run.summary
    return int(
        summary.get("champion_generation", summary["generations"] if summary["champion"] else 0)
    )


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


def read_table(path: Path, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """One of a run's tables, or an empty frame if the run has not written it."""
    import pandas as pd  # a third of a second that `evosweep status` can do without

    if not path.exists():
        return pd.DataFrame()
    try:
        # One handle for the whole read, because a running run replaces the file.
        with path.open("rb") as file:
            return pd.read_parquet(file, columns=None if columns is None else list(columns))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def _run_folders(top: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        if layout.MANIFEST in files and layout.CONFIG in files:
            subfolders.clear()
            yield Path(folder)


def _parse_yaml(text: bytes) -> Any:
    check_yaml(text)
    return yaml.safe_load(text)


def _read(path: Path, parse: Callable[[bytes], Any]) -> dict[str, Any]:
    try:
        content = parse(path.read_bytes())
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} cannot be read: it does not hold keys and values.")
    return content
