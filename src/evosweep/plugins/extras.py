"""Packages that come with one of evosweep's extras."""

import contextlib
import importlib.util
from collections.abc import Iterator

from evosweep.core.errors import InputError

# By a module that an environment may import: the extra that brings it.
_EXTRAS = {
    "Box2D": "gymnasium",
    "brax": "brax",
    "envpool": "envpool",
    "glfw": "mujoco",
    "gymnasium": "gymnasium",
    "imageio": "mujoco",
    "jumanji": "jumanji",
    "mujoco": "mujoco",
    "mujoco.mjx": "playground",
    "mujoco_playground": "playground",
    "pygame": "gymnasium",
    "tree": "jumanji",
}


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
