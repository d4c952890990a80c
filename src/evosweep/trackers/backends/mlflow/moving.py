"""Keeping a store's artifacts in reach when its folder has been moved or copied.

MLflow keeps their absolute addresses in the database, and has no call that changes one.
"""

import contextlib
import logging
import sqlite3
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

logger = logging.getLogger(__name__)

ADDRESSES = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def repair(database: Path, artifacts: Path) -> None:
    """Points addresses in the store's former artifact folders to its present one."""
    try:
        with contextlib.closing(sqlite3.connect(database, timeout=30)) as connection, connection:
            for former in _former_folders(connection, artifacts):
                for table, column in ADDRESSES:
                    _move(connection, table, column, former, artifacts)
    except (sqlite3.Error, OSError) as error:  # a store that is read-only still shows its metrics
        logger.warning("%s may point to artifacts in a former folder: %s", database, error)


def _former_folders(connection: sqlite3.Connection, artifacts: Path) -> set[Path]:
    """The one that the store was made with, and any of its name that is gone.

    Other places are somebody's choice for an experiment of their own.
    """
    query = "SELECT experiment_id, artifact_location FROM experiments"
    places = {number: _path(address) for number, address in connection.execute(query)}
    first = places.pop(0, Path()).parent  # MLflow's default experiment has the subfolder `0`
    gone = {place for place in places.values() if not place.exists()}
    return {
        place
        for place in {first, *gone}
        if place.name == artifacts.name and place.resolve() != artifacts.resolve()
    }


def _move(connection: sqlite3.Connection, table: str, column: str, old: Path, new: Path) -> None:
    for row, address in connection.execute(f"SELECT rowid, {column} FROM {table}").fetchall():
        if (was := _path(address)).is_relative_to(old):
            now = new / was.relative_to(old)
            # Files that did not come along keep their address. An experiment's is for new runs.
            if table == "experiments" or now.exists() or not was.exists():
                change = f"UPDATE {table} SET {column} = ? WHERE rowid = ?"
                connection.execute(change, (now.as_uri(), row))


def _path(address: str | None) -> Path:
    """Empty for an address that is not on this machine."""
    parts = urlparse(address or "")
    return Path(url2pathname(parts.path)) if parts.scheme == "file" else Path()
