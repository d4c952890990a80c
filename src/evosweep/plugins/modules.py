"""Learners, schedulers and the like are found by name, so a new one is one new file."""

import importlib
import pkgutil
from types import ModuleType
from typing import Any

from evosweep.core.errors import InputError, suggest


def find_module(package: ModuleType, name: Any, key: str) -> ModuleType:
    """The module of the package that a key names. No other code can be reached this way."""
    known = [found.name for found in pkgutil.iter_modules(package.__path__)]
    known = [module for module in known if not module.startswith("_")]
    if name not in known:
        raise InputError(f"{key}: there is no '{name}'. {suggest(str(name), known)}")
    return importlib.import_module(f"{package.__name__}.{name}")
