"""The user's modules: finding their files without running any, and importing them as they are now.

A module is imported once while its files stay as they are, and anew when they change.
"""

import ast
import contextlib
import functools
import hashlib
import importlib
import importlib.metadata
import importlib.util
import inspect
import logging
import site
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

import psutil

from evosweep import process
from evosweep.core.errors import InputError

_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),
)

logger = logging.getLogger(__name__)

_imported_from: dict[str, tuple[Path, str]] = {}  # by module: its file, and the file's digest


def is_installed(file: Path) -> bool:
    """Whether the file belongs to Python, to an installed package or to evosweep."""
    file = file.resolve()
    if any(file.is_relative_to(Path(folder).resolve()) for folder in _LIBRARIES):
        return True
    # A cluster's modules and `pip install --target` put packages on PYTHONPATH instead.
    holders = [Path(entry).resolve() for entry in sys.path]
    return any(file in _installed_in(folder) for folder in holders if folder in file.parents)


@functools.cache
def _installed_in(folder: Path) -> frozenset[Path]:
    packages = importlib.metadata.distributions(path=[str(folder)])
    # Only an installer writes a RECORD. A project's own egg-info lists its sources too.
    recorded = (package for package in packages if package.read_text("RECORD"))
    return frozenset(folder / name for package in recorded for name in package.files or ())


def find(module: str) -> ModuleSpec | None:
    """Where `import module` would look now, whatever has been imported before."""
    top, *below = module.split(".")
    found = (finder.find_spec(top, None) for finder in sys.meta_path)
    spec = next(filter(None, found), None)
    for name in below:
        folders = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(name, list(folders)) if folders else None
    return spec


def own_files(module: str) -> dict[str, Path]:
    """The module's file, and those it imports, directly or not, that are not installed."""
    return _files_from([module], also=module)


def script_files() -> dict[str, Path]:
    """Likewise for the running script, under its file's name. A notebook or a command has none."""
    script = sys.modules["__main__"]
    file = Path(getattr(script, "__file__", ""))
    if process.is_command() or not file.is_file() or is_installed(file):
        return {}
    package = getattr(script, "__package__", None) or ""  # under `python -m`
    return _files_from(_imports(file, package)) | {file.stem: file}


def import_of(name: str, file: Path) -> object:
    """An object that Python makes anew each time it runs the file. `None` if that is not loaded."""
    for module in filter(None, map(sys.modules.get, ("__main__", name))):
        if _file_of(module) == file.resolve():
            return getattr(module, "__spec__", None) or getattr(module, "__loader__", None)
    return None


def is_edited_since_import(spec: object) -> bool:
    """The user's own import leaves bytecode that is newer than the text which it has read."""
    source, cached = (getattr(spec, name, None) for name in ("origin", "cached"))
    if getattr(spec, "name", None) in _imported_from or not (cached and Path(cached).exists()):
        return False
    return Path(str(source)).stat().st_mtime > max(Path(cached).stat().st_mtime, _started())


def _files_from(modules: Iterable[str], also: str = "") -> dict[str, Path]:
    files: dict[str, Path] = {}
    seen, waiting = set(), [part for module in modules for part in with_packages(module)]
    while waiting:
        name = waiting.pop()
        spec = None if name in seen else find(name)
        seen.add(name)
        if spec is None or not (spec.origin or "").endswith(".py"):
            continue
        file = Path(str(spec.origin))
        if name == also or not is_installed(file):
            files[name] = file
            package = name if spec.submodule_search_locations else name.rpartition(".")[0]
            waiting += [part for found in _imports(file, package) for part in with_packages(found)]
    return dict(sorted(files.items()))


def loaded_own_files() -> dict[str, Path]:
    """Those of all modules that have been imported and are not installed."""
    specs = (getattr(module, "__dict__", {}).get("__spec__") for module in [*sys.modules.values()])
    origins = {spec.name: str(spec.origin) for spec in specs if isinstance(spec, ModuleSpec)}
    # By its text first, because thousands of modules are loaded.
    files = {
        k: Path(x) for k, x in origins.items() if x.endswith(".py") and not x.startswith(_LIBRARIES)
    }
    return {name: file for name, file in files.items() if file.is_file() and not is_installed(file)}


def digest(files: dict[str, Path]) -> str:
    """A hash of the modules' text, the same wherever they lie and whatever ends their lines."""
    texts = {name: importlib.util.decode_source(file.read_bytes()) for name, file in files.items()}
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:16]


def imported_by(files: Mapping[str, Path]) -> set[str]:
    """The packages that these files import, or that a notebook has imported."""
    names = {name for file in files.values() for name in _imports(file, "")}
    if not hasattr(main := sys.modules["__main__"], "__file__"):
        modules = (inspect.getmodule(value) for value in vars(main).values())
        names |= {module.__name__ for module in modules if module}
    own = {name.partition(".")[0] for name in files}
    return {name.partition(".")[0] for name in names} - own - sys.stdlib_module_names


def _imports(file: Path, package: str) -> Iterator[str]:
    """Every name that could be a module, from import statements inside functions too."""
    for node in _import_statements(file.read_bytes(), str(file)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        else:
            start = package.rsplit(".", node.level - 1)[0] if node.level else ""
            for alias in node.names:
                yield ".".join(filter(None, (start, node.module, alias.name)))


@functools.cache
def _import_statements(text: bytes, file: str) -> list[ast.Import | ast.ImportFrom]:
    try:
        nodes = ast.walk(ast.parse(text, file))
    except SyntaxError:  # in a draft, which Python reports if it is ever imported
        return []
    return [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]


def with_packages(module: str) -> Iterator[str]:
    while module:
        yield module
        module = module.rpartition(".")[0]


def import_current(name: str, files: Mapping[str, Path]) -> ModuleType:
    """The module as its files are now. `files` holds its own and those that it imports."""
    script = sys.modules["__main__"]
    if _file_of(script) == files[name].resolve():
        return script  # importing it would run its top level again
    own = {module: file for module, file in files.items() if not is_installed(file)}
    stamps = {module: (file, digest({module: file})) for module, file in own.items()}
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
    packages = {package for name in stamps for package in with_packages(name)}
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
        if (taken_by := _file_of(sys.modules[name])) and is_installed(taken_by):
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
