"""Taking a class or a function of the user's to another process, perhaps on another machine.

Their modules go along as text. So a machine needs no copy of the project, and a worker that starts
late does not pick up an edit. What a script or a notebook defines is pickled whole.
"""

import contextlib
import os
import pickle
import sys
from collections.abc import Mapping
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any, NamedTuple

from evosweep import process
from evosweep.plugins import sources


class Parcel(NamedTuple):
    """A pickled object, with what another process needs to unpickle it.

    Attributes:
        modules: By name, the path and the text of each of the user's modules.
    """

    pickled: bytes
    modules: Mapping[str, tuple[str, bytes]]
    search_path: list[str]
    working_folder: str


def pack(thing: Any, files: Mapping[str, Path]) -> Parcel:
    """`files` are those of the user's modules that it may need, by name."""
    import cloudpickle

    modules = {
        name: (str(file), file.read_bytes())
        for name, file in files.items()
        if not sources.is_installed(file) and sys.modules.get(name) is not sys.modules["__main__"]
    }
    return Parcel(cloudpickle.dumps(thing), modules, list(sys.path), str(Path.cwd()))


def unpack(parcel: Parcel) -> Any:
    """For a process that exists to run it, since this changes where it works and imports from."""
    with contextlib.suppress(OSError):  # another machine may not have it
        os.chdir(parcel.working_folder)
    process.import_as_elsewhere(parcel.search_path, _Modules(parcel.modules))
    return pickle.loads(parcel.pickled)


class _Modules(MetaPathFinder, SourceLoader):  # type: ignore[misc]  # the stubs' own bases clash
    def __init__(self, modules: Mapping[str, tuple[str, bytes]]) -> None:
        self._paths = {name: path for name, (path, _) in modules.items()}
        self._texts = dict(modules.values())

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in self._paths:
            return spec_from_file_location(name, self._paths[name], loader=self)
        is_folder = any(module.startswith(f"{name}.") for module in self._paths)
        if is_folder and PathFinder.find_spec(name, path) is None:  # it has no `__init__.py`
            return ModuleSpec(name, None, is_package=True)
        return None

    def get_filename(self, name: str) -> str:
        return self._paths[name]

    def get_data(self, path: str) -> bytes:
        return self._texts[path] if path in self._texts else Path(path).read_bytes()
