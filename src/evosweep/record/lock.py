"""One writer per run folder. The system drops the lock when its process dies, however it dies."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

from evosweep.core.errors import InputError, RunError
from evosweep.record import layout

# Long enough to outwait `is_locked`, which holds the lock for an instant.
_PATIENCE_SECONDS = 1.0
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder if needed and holds it, or refuses if another process does."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = acquire(folder / layout.LOCK, _PATIENCE_SECONDS)
    except filelock.Timeout:
        raise InputError(f"run_dir: {folder} is in use by another process.") from None
    with lock:
        yield


def is_locked(folder: Path) -> bool:
    if not (folder / layout.LOCK).exists():
        return False
    try:
        with acquire(folder / layout.LOCK, 0.05):
            return False
    except RunError:  # where nothing can be locked, nothing is being trained
        return False
    except OSError:  # held, or someone else's folder, where we cannot tell
        return True


def acquire(file: Path, seconds: float = -1) -> filelock.AcquireReturnProxy:
    """Locks a file until the end of a `with` on the result.

    Raises:
        filelock.Timeout: Another process held it for that many seconds. By default it waits.
        RunError: The file system has no locks.
    """
    try:
        # The fallback is a marker file, which a killed process would leave behind.
        return filelock.FileLock(file, fallback_to_soft=False).acquire(seconds)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        raise RunError(
            f"{file.parent} is on a file system that cannot lock files (flock: {error.strerror}). "
            f"Work in a folder on another one, or have it mounted with locks: on Lustre with the "
            f"option flock, on NFS with its lock service running."
        ) from None
