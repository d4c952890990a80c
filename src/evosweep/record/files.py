"""Writes that a reader, or a crash, sees either whole or not at all."""

import contextlib
import json
import os
import uuid
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import IO, Any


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


def _sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())
