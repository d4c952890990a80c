"""Taking a class or a function of the user's to another process, perhaps on another machine.

Their modules go along as text. So a machine needs no copy of the project, and a worker that starts
late does not pick up an edit. What a script or a notebook defines is pickled whole. What it has
done to those modules and to Gymnasium's registry is done again, once a worker imports them.
"""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from evosweep import process
from evosweep.plugins import pickling, sources

_GYMNASIUM = "gymnasium"


class Parcel(NamedTuple):
    """A pickled object, with what another process needs to unpickle it.

    Attributes:
        modules: By name, the path and the text of each of the user's modules.
        states: What those of them that are loaded hold.
        registry: Gymnasium's specs by id, each pickled.
    """

    pickled: bytes
    modules: Mapping[str, tuple[str, bytes]]
    states: Mapping[str, pickling.State]
    registry: Mapping[str, bytes]
    search_path: list[str]
    working_folder: str


def pack(thing: Any, files: Mapping[str, Path]) -> Parcel:
    """`files` are those of the user's modules that it may need, besides those that are loaded."""
    loaded, script = sources.loaded_own_files(), sys.modules[pickling.SCRIPT]
    own = loaded | {name: file for name, file in files.items() if not sources.is_installed(file)}
    modules = {
        name: (str(file), file.read_bytes())
        for name, file in own.items()
        if sys.modules.get(name) is not script
    }
    states, registry = {}, {}
    # A command has no script. Its workers may be on other machines, and find other GPUs on import.
    if not process.is_command():
        for name, (_, source) in modules.items():
            if name in sys.modules and loaded.get(name) == own[name]:
                states[name] = pickling.capture(sys.modules[name], source)
        for name, spec in _registry().items():
            with contextlib.suppress(Exception):  # which matters only if a worker asks for that id
                registry[name] = pickling.dumps(spec)
    return Parcel(pickling.dumps(thing), modules, states, registry, list(sys.path), str(Path.cwd()))


def unpack(parcel: Parcel) -> Any:
    """For a process that exists to run it, since this changes where it works and imports from."""
    with contextlib.suppress(OSError):  # another machine may not have it
        os.chdir(parcel.working_folder)
    # A module that is imported late registers ids that have come along already.
    warnings.filterwarnings("ignore", ".*Overriding environment .* already in registry")
    modules = _Modules(parcel)
    with modules.importing():  # Gymnasium may be there by now
        process.import_as_elsewhere(parcel.search_path, modules)
    return pickling.loads(parcel.pickled)


def _registry() -> dict[str, Any]:
    """Gymnasium's, without importing it."""
    return getattr(sys.modules.get(_GYMNASIUM), "registry", {})


class _Modules(MetaPathFinder, SourceLoader):  # type: ignore[misc]  # the stubs' own bases clash
    def __init__(self, parcel: Parcel) -> None:
        self._paths = {name: path for name, (path, _) in parcel.modules.items()}
        self._texts = dict(parcel.modules.values())
        self._states, self._pickled_specs = dict(parcel.states), dict(parcel.registry)
        self._specs: dict[str, Any] = {}
        self._shared: dict[int, Any] = {}
        self._waiting: list[ModuleType] = []
        self._depth = 0

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in self._paths:
            return spec_from_file_location(name, self._paths[name], loader=self)
        if name == _GYMNASIUM and (spec := PathFinder.find_spec(name)):
            spec.loader = _Within(self.importing, name, str(spec.origin))
            return spec
        is_folder = any(module.startswith(f"{name}.") for module in self._paths)
        if is_folder and PathFinder.find_spec(name, path) is None:  # it has no `__init__.py`
            return ModuleSpec(name, None, is_package=True)
        return None

    def get_filename(self, name: str) -> str:
        return self._paths[name]

    def get_data(self, path: str) -> bytes:
        return self._texts[path] if path in self._texts else Path(path).read_bytes()

    def exec_module(self, module: ModuleType) -> None:
        with self.importing():
            super().exec_module(module)
            if state := self._states.get(module.__name__):
                vars(module).update(state.settings)  # such as a path that the importer opens
                self._waiting.append(module)

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """All else waits for the outermost import, since modules also fill each other's tables."""
        self._depth += 1
        try:
            yield
            if self._depth == 1:
                self._catch_up()
        finally:
            self._depth -= 1

    def _catch_up(self) -> None:
        """Each part may import more."""
        self._register()
        while self._waiting:
            module = self._waiting.pop(0)
            pickling.restore(module, self._states.pop(module.__name__), self._shared)
            self._register()

    def _register(self) -> None:
        """Anew after every import, which may have registered what the script then replaced."""
        while self._pickled_specs and _registry():
            name = next(iter(self._pickled_specs))
            with contextlib.suppress(Exception):  # as in `pack`
                self._specs[name] = pickling.loads(self._pickled_specs.pop(name))
        _registry().update(self._specs)


class _Within(SourceFileLoader):
    """Runs a module as usual, within a context."""

    def __init__(self, context: Callable[[], Any], name: str, path: str) -> None:
        super().__init__(name, path)
        self._context = context

    def exec_module(self, module: ModuleType) -> None:
        with self._context():
            super().exec_module(module)
