"""A function of the user's own: named in the config as `module.function`, or passed from Python.

Nothing here catches an exception from their code, so they get its traceback.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import PrivateAttr, model_validator

from evosweep import process
from evosweep.core.arguments import Arguments
from evosweep.core.errors import InputError, blaming, suggest
from evosweep.core.settings import Settings, validate
from evosweep.plugins import sources

OBJECT = "object:"
"""Begins the recorded `factory` of what was passed from Python."""


class Factory(Settings):
    """The part of a config section that names a function, its arguments and its source.

    In place of its name, `factory` may be the function itself, or what the function would make.

    Attributes:
        source: A hash of the function's module and of the user's modules that it imports.
    """

    section: ClassVar[str]
    supplied: ClassVar[tuple[str, ...]] = ()  # arguments that do not come from `params`

    factory: str
    params: Arguments = Arguments()
    source: str | None = None

    _function: Callable[..., Any] | None = PrivateAttr(None)
    _is_finished_object: bool = PrivateAttr(False)

    @model_validator(mode="wrap")
    @classmethod
    def _take_object(cls, given: Any, handler: Callable[[Any], Self]) -> Self:
        made = given.get("factory") if isinstance(given, Mapping) else None
        if not is_object(made):
            return handler(given)
        config = handler({**given, "factory": OBJECT + _name_of(made)})
        config._function = made if callable(made) else lambda: made
        config._is_finished_object = not callable(made)
        return config

    @property
    def is_object(self) -> bool:
        return self.factory.startswith(OBJECT)

    @property
    def makes_anew(self) -> bool:
        """False if what was given is not a function, but what it would make."""
        return not self._is_finished_object

    @property
    def module(self) -> str:
        return self.factory.rpartition(".")[0]

    def files(self) -> dict[str, Path]:
        """The files that `source` covers, by module. Nothing is imported."""
        key, parts = f"{self.section}.factory", self.factory.split(".")
        if self._function is not None:
            return {}
        if self.is_object:
            raise InputError(
                f"{key}: {self.factory.removeprefix(OBJECT)} was passed from Python, so no command "
                f"can find it. Pass it again from Python, as {self.section}=."
            )
        if len(parts) < 2 or parts[-1] == "py" or not all(map(str.isidentifier, parts)):
            raise InputError(
                f"{key}: expected module.function, such as tasks.maze.make for the function make "
                f"in tasks/maze.py, got '{self.factory}'."
            )
        if self.module == "__main__":
            raise InputError(f"{key}: pass the function itself, as train({self.section}=…).")
        process.import_from_working_folder()
        files = sources.own_files(self.module)
        if self.module not in files:
            raise InputError(
                f"{key}: there is no {Path(*parts[:-1])}.py in the working folder, {Path.cwd()}, "
                f"and no installed Python file '{self.module}'."
            )
        return files

    def function(self) -> Callable[..., Any]:
        """Imports the function, anew if its files have changed since this process last did."""
        if self._function is not None:
            return self._function
        module = sources.import_current(self.module, self.files())
        name = self.factory.rpartition(".")[2]
        if not callable(function := getattr(module, name, None)):
            own = [k for k, v in vars(module).items() if inspect.getmodule(v) is module]
            raise InputError(
                f"{self.section}.factory: {module.__file__} has no function '{name}'. "
                f"{suggest(name, own) if own else ''}".strip()
            )
        return function

    def given(self) -> Any:
        """The object that was passed from Python."""
        return self.function() if self.makes_anew else self.function()()

    def pinned(self) -> Self:
        """With the hash of the source, and with `params` checked against the function."""
        params = _arguments(self.function(), self.params, f"{self.section}.params", self.supplied)
        source = None if self.is_object else sources.digest(self.files())
        return self.model_copy(update={"params": params, "source": source})

    def make(self, **available: Any) -> Any:
        """Calls the function with `params`, and with those of these arguments that it names."""
        function = self.function()
        named = inspect.signature(function).parameters
        return function(**self.params, **{k: v for k, v in available.items() if k in named})


def is_object(value: Any) -> bool:
    """Whether it is something of the user's own, and no value that a config could hold."""
    return not isinstance(value, str | int | float | list | Mapping | None)


def _name_of(made: Any) -> str:
    """`module.function` if a function can be imported again. Otherwise a name for people."""
    made = made[0] if isinstance(made, tuple) and made else made
    if inspect.isfunction(made) and made.__module__ != "__main__" and "<" not in made.__qualname__:
        return f"{made.__module__}.{made.__qualname__}"
    return str(getattr(made, "__name__", type(made).__name__)).strip("<>")


def _arguments(
    function: Callable[..., Any], given: Arguments, key: str, supplied: Collection[str]
) -> Arguments:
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
    with blaming(key):
        given.rebuild()
    return given.converted(
        lambda name, value: as_declared(value, _declared_type(named.get(name)), f"{key}.{name}")
    )


def all_arguments(function: Callable[..., Any], given: Mapping[str, Any] = {}) -> dict[str, Any]:
    """These, what is bound to the function, and its defaults. A declared float is one."""
    if isinstance(function, functools.partial) and not function.args:
        return all_arguments(function.func, {**function.keywords, **given})
    named = inspect.signature(function).parameters
    defaults = {name: p.default for name, p in named.items() if p.default is not p.empty}
    return {
        name: float(x) if type(x) is int and _declared_type(named.get(name)) is float else x
        for name, x in {**defaults, **given}.items()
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
    number = validate(float, value, key)
    return int(number) if kind is int and number.is_integer() else number
