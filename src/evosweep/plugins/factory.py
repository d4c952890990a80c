"""A function of the user's own that the config names as `module.function`.

Nothing here catches an exception from their code, so they get its traceback.
"""

import contextlib
import importlib
import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import JsonValue

from evosweep.core.errors import InputError, suggest
from evosweep.core.settings import Settings
from evosweep.plugins import sources

_imported_from: dict[str, tuple[Path, str]] = {}  # by module: its file, and the file's digest
_added_to_path: list[str] = []


class Factory(Settings):
    """The part of a config section that names a function, its arguments and its source.

    Attributes:
        source: A hash of the function's module and of the user's modules that it imports.
    """

    section: ClassVar[str]
    supplied: ClassVar[tuple[str, ...]] = ()  # arguments that do not come from `params`

    factory: str
    params: dict[str, JsonValue] = {}  # noqa: RUF012 - pydantic copies defaults
    source: str | None = None

    @property
    def module(self) -> str:
        return self.factory.rpartition(".")[0]

    def files(self) -> dict[str, Path]:
        """The files that `source` covers, by module. Nothing is imported."""
        key, parts = f"{self.section}.factory", self.factory.split(".")
        if len(parts) < 2 or parts[-1] == "py" or not all(map(str.isidentifier, parts)):
            raise InputError(
                f"{key}: expected module.function, such as tasks.maze.make for the function make "
                f"in tasks/maze.py, got '{self.factory}'."
            )
        if self.module == "__main__":
            raise InputError(f"{key}: put the function in a file, and name that file's module.")
        _look_in_working_folder()
        files = sources.own_files(self.module)
        if self.module not in files:
            raise InputError(
                f"{key}: there is no {Path(*parts[:-1])}.py in the working folder, {Path.cwd()}, "
                f"and no installed Python file '{self.module}'."
            )
        return files

    def function(self) -> Callable[..., Any]:
        """Imports the function, anew if its files have changed since this process last did."""
        self._forget_stale(self.files())
        with _without_bytecode():
            module = importlib.import_module(self.module)
        name = self.factory.rpartition(".")[2]
        if not callable(function := getattr(module, name, None)):
            own = [k for k, v in vars(module).items() if inspect.getmodule(v) is module]
            raise InputError(
                f"{self.section}.factory: {module.__file__} has no function '{name}'. "
                f"{suggest(name, own) if own else ''}".strip()
            )
        return function

    def pinned(self) -> Self:
        """With the hash of the source, and with `params` checked against the function."""
        params = _arguments(self.function(), self.params, f"{self.section}.params", self.supplied)
        return self.model_copy(update={"params": params, "source": sources.digest(self.files())})

    def _forget_stale(self, files: Mapping[str, Path]) -> None:
        own = {name: file for name, file in files.items() if not sources.is_installed(file)}
        stamps = {name: (file, sources.digest({name: file})) for name, file in own.items()}
        if stamps.items() <= _imported_from.items():
            return
        for name in own.keys() & sys.modules.keys():
            taken_by = getattr(sys.modules[name], "__file__", None)
            if taken_by and sources.is_installed(Path(taken_by)):
                raise InputError(
                    f"{self.section}.factory: {own[name]} has the name of the installed module "
                    f"'{name}'. Rename the file."
                )
        # What was imported for another factory may hold on to an old version of these.
        for name in (*_imported_from, *own):
            sys.modules.pop(name, None)
        _imported_from.clear()
        _imported_from.update(stamps)


def _look_in_working_folder() -> None:
    """For good, because the user's functions may import something when they are called."""
    if _added_to_path and (earlier := _added_to_path.pop()) in sys.path:
        sys.path.remove(earlier)
    _added_to_path.append(str(Path.cwd()))
    sys.path.insert(0, _added_to_path[0])
    importlib.invalidate_caches()


@contextlib.contextmanager
def _without_bytecode() -> Iterator[None]:
    """Cached bytecode hides an edit that keeps the file's size and falls in the same second."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before


def _arguments(
    function: Callable[..., Any], given: Mapping[str, Any], key: str, supplied: Collection[str]
) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters.values()
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    named = {
        p.name: p
        for p in parameters
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) and p.name not in supplied
    }
    for name in given:
        if name in supplied or not (name in named or takes_any):
            hint = suggest(name, named) if named else "It takes none."
            raise InputError(f"{key}.{name}: the factory has no such setting. {hint}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in given:
            raise InputError(f"{key}.{name}: a value is required.")
    return {
        name: as_declared(value, _declared_type(named.get(name)), f"{key}.{name}")
        for name, value in given.items()
    }


def _declared_type(parameter: inspect.Parameter | None) -> type | None:
    if parameter is None:
        return None
    if parameter.annotation is parameter.empty:
        return type(parameter.default)
    kinds = (bool, int, float)
    return next((kind for kind in kinds if parameter.annotation in (kind, kind.__name__)), None)


def as_declared(value: Any, kind: type | None, key: str) -> Any:
    """Reads `1e2` or a quoted number as the kind of value that is expected, if nothing is lost."""
    if kind is bool and isinstance(value, str):
        raise InputError(f"{key}: expected true or false, got {value!r}.")
    if kind not in (int, float) or type(value) is kind or type(value) not in (str, int, float):
        return value
    try:
        number = float(value)
    except ValueError:
        raise InputError(f"{key}: expected a number, got {value!r}.") from None
    return int(number) if kind is int and number.is_integer() else number
