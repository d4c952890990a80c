"""One writer per run folder. The system drops the lock when its process dies, however it dies."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from evosweep.core.errors import InputError
from evosweep.record import layout

# Long enough to outwait `is_locked`, which holds the lock for an instant.
_PATIENCE_SECONDS = 1.0


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder if needed and holds it, or refuses if another process does."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / layout.LOCK).acquire(timeout=_PATIENCE_SECONDS)
    except filelock.Timeout:
        raise InputError(f"run_dir: {folder} is in use by another process.") from None
    with lock:
        yield


def is_locked(folder: Path) -> bool:
    if not (folder / layout.LOCK).exists():
        return False
    try:
        with filelock.FileLock(folder / layout.LOCK, timeout=0.05):
            return False
    except OSError:  # held, or someone else's folder, where we cannot tell
        return True
