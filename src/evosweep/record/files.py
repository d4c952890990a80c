"""Writes that a reader, or a crash, sees either whole or not at all."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that takes the place of `path` once it is complete and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            _sync(file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_together(files: Mapping[Path, bytes]) -> None:
    """Replaces the files in the order given, and none before all are on disk."""
    with contextlib.ExitStack() as opened:
        for path, content in reversed(list(files.items())):
            path.parent.mkdir(exist_ok=True)
            file = opened.enter_context(replacing(path))
            file.write(content)
            _sync(file)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, as_json(content))


def as_json(content: Any) -> bytes:
    return f"{json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)}\n".encode()


def _sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())
