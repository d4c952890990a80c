"""Noticing which data files the user's code reads, such as a map beside a task.

Python announces each `open` to its audit hooks. A hook cannot be removed, so this one does nothing
outside `noting`. A library that opens a file in C goes unseen.
"""

import contextlib
import functools
import hashlib
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from evosweep.plugins import sources

_SYSTEM = ("/proc", "/sys", "/dev", "/run", "/etc")


class _Note(NamedTuple):
    readers: dict[str, set[str]]  # by path: the source files of the code that asked for it
    written: set[str]
    known: set[str]


_notes: list[_Note] = []


@contextlib.contextmanager
def noting() -> Iterator[None]:
    """Within this, `noted` knows what has been read."""
    _listen()
    _notes.append(_Note({}, set(), set()))
    try:
        yield
    finally:
        _notes.pop()


def noted() -> dict[str, str]:
    """The hash of each file read since `noting` began. One that was also written is no input."""
    readers, written, known = _notes[-1]
    read = [
        path
        for path, code in list(readers.items())
        if path not in written and _is_data(Path(path)) and any(map(_is_users, code))
    ]
    return digests({*known, *map(_short, read)})


def note(paths: Iterable[str]) -> None:
    """For what a module read when it was imported, which happens only once."""
    for each in _notes:
        each.known.update(paths)


def digests(paths: Iterable[str]) -> dict[str, str]:
    """Of those that are files."""
    stats = {path: Path(path).stat() for path in sorted(paths) if Path(path).is_file()}
    return {p: _digest(Path(p).absolute(), s.st_size, s.st_ctime_ns) for p, s in stats.items()}


@functools.cache
def _digest(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@functools.cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _notes or not isinstance(arguments[0], str | bytes | os.PathLike):
        return
    path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100 - it drops `..`, but no link
    code = set(_callers())
    for each in _notes:
        if arguments[2] & (os.O_WRONLY | os.O_RDWR):
            each.written.add(path)
        elif code:
            each.readers.setdefault(path, set()).update(code)


def _callers() -> Iterator[str]:
    """Outward, until a library reads for itself: to import, to compile, or for a traceback."""
    for frame, _ in traceback.walk_stack(sys._getframe(2)):
        module = str(frame.f_globals.get("__name__"))
        compiling = module.startswith("jax._src.") and not module.startswith("jax._src.numpy.")
        if compiling or module in ("importlib._bootstrap", "linecache"):
            return
        if module.partition(".")[0] == "evosweep":
            return
        yield frame.f_code.co_filename


@functools.cache
def _is_users(source: str) -> bool:
    return not source.startswith("<") and not sources.is_installed(Path(source))


def _is_data(path: Path) -> bool:
    if path.suffix == ".pyc" or not path.is_file() or sources.is_installed(path):
        return False
    # Elsewhere, libraries read their settings and caches on the user's behalf.
    of_machine = any(map(path.is_relative_to, _SYSTEM)) or "/." in path.as_posix()
    return path.is_relative_to(Path.cwd()) or not of_machine


def _short(path: str) -> str:
    """The same in every copy of a project."""
    inside = Path(path).is_relative_to(Path.cwd())
    return Path(path).relative_to(Path.cwd()).as_posix() if inside else path
