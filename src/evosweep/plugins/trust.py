"""Which functions a stored run may call. Its folder may be someone else's.

A config can name any function and its arguments. So only the user's own code is called unasked:
not what lies in the run folder, and not what is installed, such as `os.system`.
"""

import inspect
import logging
from pathlib import Path
from typing import Any

from evosweep.core.errors import InputError
from evosweep.plugins import sources
from evosweep.plugins.factory import Factory

logger = logging.getLogger(__name__)


def admit(factory: Factory, run: Path, trust: bool) -> None:
    """Imports the factory if that is safe or allowed, and says so first."""

    def refuse_if(unsafe: bool, reason: str) -> None:
        if unsafe and not trust:
            raise InputError(
                f"{factory.section}.factory: {run} asks to call {factory.factory!r} with "
                f"{factory.params}, {reason}. If you trust that, pass --trust."
            )

    folder = run.resolve()
    # First, because looking for the module puts the working folder on Python's path.
    refuse_if(Path.cwd().is_relative_to(folder), "from within the run folder")
    files = factory.files()
    # Where a link lies counts as well as where it leads.
    places = [place.resolve() for file in files.values() for place in (file, *file.parents)]
    refuse_if(any(p.is_relative_to(folder) for p in places), "whose code is in the run folder")
    refuse_if(sources.is_installed(files[factory.module]), "which is installed and not your own")

    kind = {"env": "environment"}.get(factory.section, factory.section)
    logger.info("Importing the custom %s %s from %s", kind, factory.factory, files[factory.module])
    refuse_if(
        _home(factory.function()) not in [*files, "__main__"], "which your module only imports"
    )
    if factory.source and factory.source != sources.digest(files):
        logger.warning("The source of %s has changed since the run was trained.", factory.factory)


def _home(function: Any) -> str | None:
    """The module that defines a function, also one that `functools.partial` has wrapped."""
    return getattr(inspect.getmodule(getattr(function, "func", function)), "__name__", None)
