"""Files that several processes share: writes that are seen whole or not at all, and locks."""

import contextlib
import errno
import json
import os
import uuid
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import filelock
import yaml

from evosweep.core.errors import InputError, RunError
from evosweep.record import layout


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that takes the place of `path` once it is complete and on disk."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")  # each writer has its own
    try:
        with partial.open("xb") as file:
            yield file
            _sync(file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def clear_unfinished(folder: Path) -> None:
    """Deletes what killed writers have left, in a folder where nobody else is writing."""
    for partial in folder.rglob(f".{'[0-9a-f]' * 32}.partial"):
        partial.unlink()


def write_together(files: Mapping[Path, bytes]) -> None:
    """Replaces the files in the order given, and none before all are on disk."""
    with contextlib.ExitStack() as opened:
        for path, content in reversed(list(files.items())):
            path.parent.mkdir(parents=True, exist_ok=True)
            file = opened.enter_context(replacing(path))
            file.write(content)
            _sync(file)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, as_json(content))


def files_in(folder: Path) -> dict[str, Path]:
    """The files at any depth, by their paths within the folder."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {file.relative_to(folder).as_posix(): file for file in files}


def read_tree(folder: Path) -> dict[str, bytes]:
    return {name: file.read_bytes() for name, file in files_in(folder).items()}


def write_tree(folder: Path, files: Mapping[str, bytes]) -> None:
    """The inverse of `read_tree`, for a folder that nobody reads yet."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def keep_only(folder: Path, kept: Collection[Path]) -> None:
    """Deletes all else that lies in the folder, but for the folders that lead to these files."""
    needed = {path for file in kept for path in (file, *file.parents)}
    for path in sorted(set(folder.rglob("*")) - needed, reverse=True):
        path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()


def as_json(content: Any) -> bytes:
    return f"{json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)}\n".encode()


def as_yaml(config: Mapping[str, Any]) -> bytes:
    return yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True).encode()


def _sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


# One writer per run folder. The system drops the lock when its process dies, however it dies.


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
