"""Finding a built-in part by its name, and the packages that it needs from evosweep's extras.

Learners, schedulers and the like are found by name, so a new one is one new file.
"""

import contextlib
import importlib
import importlib.util
import pkgutil
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from evosweep.core.errors import InputError, suggest

# By a module that an environment may import: the extra that brings it.
_EXTRAS = {
    "Box2D": "gymnasium",
    "brax": "brax",
    "envpool": "envpool",
    "glfw": "mujoco",
    "gymnasium": "gymnasium",
    "imageio": "mujoco",
    "jumanji": "jumanji",
    "jaxmarl": "jaxmarl",
    "pettingzoo": "pettingzoo",
    "pgx": "pgx",
    "mujoco": "mujoco",
    "mujoco.mjx": "playground",
    "mujoco_playground": "playground",
    "pygame": "gymnasium",
    "tree": "jumanji",
}


def find_module(package: ModuleType, name: Any, key: str) -> ModuleType:
    """The module of the package that a key names. No other code can be reached this way."""
    known = [found.name for found in pkgutil.iter_modules(package.__path__)]
    known = [module for module in known if not module.startswith("_")]
    if name not in known:
        raise InputError(f"{key}: there is no '{name}'. {suggest(str(name), known)}")
    return importlib.import_module(f"{package.__name__}.{name}")


def require(extra: str, *modules: str, purpose: str) -> None:
    """Gives the command that installs the extra if one of its modules is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise _missing(purpose, module, extra)


@contextlib.contextmanager
def naming_extras(purpose: str, extra: str | None = None) -> Iterator[None]:
    """Likewise for an import in the body, even if a library has made its own error of it.

    Args:
        extra: The one that should have brought all that the body imports, if that is known.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, ModuleNotFoundError):
            cause = cause.__cause__
        module = getattr(cause, "name", None)
        if module and (extra := extra or _EXTRAS.get(module)):
            raise _missing(purpose, module, extra) from None
        raise


def _missing(purpose: str, module: str, extra: str) -> InputError:
    return InputError(f"{purpose} needs {module}: pip install 'evosweep[{extra}]'")
