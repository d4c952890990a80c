"""Importing a package without the slow modules that it loads and seldom uses."""

import importlib
import sys
from types import ModuleType
from typing import Any


def import_without(package: str, *slow: str) -> ModuleType:
    """The package gets stand-ins for the slow modules, which import them at their first use."""
    stand_ins = {name: _StandIn(name) for name in slow if name not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        return importlib.import_module(package)
    finally:
        for name in stand_ins:
            _withdraw(name)


class _StandIn(ModuleType):
    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # asked by the import system, or by a search of all modules
            raise AttributeError(attribute)
        _withdraw(self.__name__)
        return getattr(importlib.import_module(self.__name__), attribute)


def _withdraw(name: str) -> None:
    if isinstance(sys.modules.get(name), _StandIn):
        del sys.modules[name]
