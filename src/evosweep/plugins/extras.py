"""Packages that come with one of evosweep's extras."""

import importlib.util

from evosweep.core.errors import InputError


def require(extra: str, *modules: str, purpose: str) -> None:
    """Gives the command that installs the extra if one of its modules is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise InputError(f"{purpose} needs {module}: pip install 'evosweep[{extra}]'")
