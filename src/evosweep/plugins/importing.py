"""Importing a user's module: once while its files stay as they are, and anew when they change."""

import contextlib
import importlib
import importlib.util
import logging
import sys
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType

import psutil

from evosweep import process
from evosweep.core.errors import InputError
from evosweep.plugins import sources

logger = logging.getLogger(__name__)

_imported_from: dict[str, tuple[Path, str]] = {}  # by module: its file, and the file's digest


def import_current(name: str, files: Mapping[str, Path]) -> ModuleType:
    """The module as its files are now. `files` holds its own and those that it imports."""
    script = sys.modules["__main__"]
    if _file_of(script) == files[name].resolve():
        return script  # importing it would run its top level again
    own = {module: file for module, file in files.items() if not sources.is_installed(file)}
    stamps = {module: (file, sources.digest({module: file})) for module, file in own.items()}
    if not _are_current(stamps):
        _check_not_installed(own)
        if by_user := sorted(own.keys() & sys.modules.keys() - _imported_from.keys()):
            logger.warning(
                "%s may have been edited since you imported it, so it is imported again, without "
                "what you have set in it. To use it as it is, pass the function and not its name.",
                by_user[0],
            )
        _forget(own)
        forget_all()  # what was imported for another factory may hold on to an old version of these
    _imported_from.update(stamps)
    for module in own.keys() - sys.modules.keys():
        with contextlib.suppress(OSError):  # it may hide an edit of the same size and second
            Path(importlib.util.cache_from_source(str(own[module]))).unlink()
    with process.writing_no_bytecode():
        return importlib.import_module(name)


def forget_all() -> None:
    """The next import runs each of the user's modules again, and so reads their data again."""
    _forget(_imported_from)
    _imported_from.clear()


def _are_current(stamps: Mapping[str, tuple[Path, str]]) -> bool:
    """Whether those of the modules that are loaded were loaded from these very texts."""
    if any(_imported_from.get(name, stamp) != stamp for name, stamp in stamps.items()):
        return False
    loaded = {name: file for name, (file, _) in stamps.items() if name in sys.modules}
    if any(_file_of(sys.modules[name]) != file.resolve() for name, file in loaded.items()):
        return False
    packages = {package for name in stamps for package in sources.with_packages(name)}
    if (packages - stamps.keys()) & _imported_from.keys():
        return False  # a package of the same name, from another working folder
    # Of a module that the user imported, only the time of the last edit can tell.
    by_user = loaded.keys() - _imported_from.keys()
    return not by_user or all(file.stat().st_ctime < _started() for file, _ in stamps.values())


def _forget(names: Iterable[str]) -> None:
    for name in names:
        module = sys.modules.pop(name, None)
        # `from tasks import helper` looks in the package first, which may stay loaded.
        package, _, attribute = name.rpartition(".")
        if module is not None and getattr(sys.modules.get(package), attribute, None) is module:
            delattr(sys.modules[package], attribute)


def _check_not_installed(own: Mapping[str, Path]) -> None:
    for name in own.keys() & sys.modules.keys():
        if (taken_by := _file_of(sys.modules[name])) and sources.is_installed(taken_by):
            raise InputError(
                f"{own[name]} has the name of the installed module '{name}'. Rename the file."
            )


def _file_of(module: ModuleType) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file else None


def _started() -> float:
    """A moment before this process imported anything, in seconds since the epoch."""
    created = psutil.Process().create_time()
    if sys.platform == "linux":  # which counts from a time of boot that is cut to whole seconds
        created += time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - psutil.boot_time()
    return created + 0.02  # it is cut to hundredths too, and Python takes that long to start
