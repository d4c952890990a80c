"""Which functions a stored run may call. Its folder may be someone else's.

A config can name any function and its arguments. So only the user's own code is called unasked:
not what lies in the run folder, and not what is installed, such as `os.system`.

An argument can name a variable of the reader's environment, and another one where to send it. So
such arguments are filled in unasked only for a call that this user has trained with before.
"""

import contextlib
import hashlib
import inspect
import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import platformdirs

from evosweep import process
from evosweep.core.arguments import Arguments
from evosweep.core.errors import InputError
from evosweep.plugins import sources
from evosweep.plugins.factory import Factory

logger = logging.getLogger(__name__)

# The keys that together say what is called, and with what.
_CALLS = (
    ("env.params", "scoring.params", "env.suite", "env.name", "env.factory"),
    ("learner.params", "learner.factory"),
    ("learner.network_params", "learner.network"),
    ("scheduler.params", "scheduler.factory"),
)


def admit(factory: Factory, run: Path, trust: bool) -> None:
    """Imports the factory if that is safe or allowed, and says so first."""
    asks = (
        f"{factory.section}.factory: {run} asks to call {factory.factory!r} with {factory.params}"
    )
    if not trust:
        _check_own(asks, factory.module, factory.files, run)

    files, kind = factory.files(), {"env": "environment"}.get(factory.section, factory.section)
    logger.info("Importing the custom %s %s from %s", kind, factory.factory, files[factory.module])
    if _home(factory.function()) not in [*files, "__main__"] and not trust:
        raise _refusal(asks, "which your module only imports")
    if factory.source and factory.source != sources.digest(files):
        logger.warning("The source of %s has changed since the run was trained.", factory.factory)


def admit_module(key: str, module: str, run: Path, trust: bool) -> None:
    """The same rule, for a module that is only imported, so that it registers something."""

    def find_files() -> Mapping[str, Path]:
        process.import_from_working_folder()
        return sources.own_files(module)

    if not trust:
        _check_own(f"{key}: {run} asks to import {module!r}", module, find_files, run)


def admit_arguments(config: Mapping[str, Any], run: Path, trust: bool) -> None:
    """For a stored config, or some of its sections, before anything is built from it."""
    for key, call in _calls_that_reach_out(config).items():
        if not trust and not _mark_of(call).exists():
            raise _refusal(
                f"{key}: {run} asks to read your environment or to import something for {call}",
                "which you have not trained with on this machine",
            )


def note_as_own(config: Mapping[str, Any]) -> None:
    """Notes that this user trains with the config, outside any folder that others may be given."""
    for mark in map(_mark_of, _calls_that_reach_out(config).values()):
        with contextlib.suppress(OSError):  # without a home folder, opening the run takes --trust
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def _calls_that_reach_out(config: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    def recorded(key: str) -> Any:
        section, _, name = key.partition(".")
        return config[section].get(name) if isinstance(config.get(section), Mapping) else None

    calls = {keys[0]: {key: recorded(key) for key in keys if recorded(key)} for keys in _CALLS}
    return {key: call for key, call in calls.items() if Arguments(call).reaches_out()}


def _mark_of(call: Mapping[str, Any]) -> Path:
    digest = hashlib.sha256(json.dumps(call, sort_keys=True, default=repr).encode()).hexdigest()
    return platformdirs.user_state_path("evosweep") / "own-calls" / digest


def _check_own(
    asks: str, module: str, find_files: Callable[[], Mapping[str, Path]], run: Path
) -> None:
    """Refuses a module that may not be the user's own."""
    folder = run.resolve()
    # First, because looking for the module puts the working folder on Python's path.
    if Path.cwd().is_relative_to(folder):
        raise _refusal(asks, "from within the run folder")
    files = find_files()
    # Where a link lies counts as well as where it leads.
    places = [place.resolve() for file in files.values() for place in (file, *file.parents)]
    if any(place.is_relative_to(folder) for place in places):
        raise _refusal(asks, "whose code is in the run folder")
    if module not in files:
        raise _refusal(asks, "which is none of your Python files")
    if sources.is_installed(files[module]):
        raise _refusal(asks, "which is installed and not your own")


def _refusal(asks: str, reason: str) -> InputError:
    return InputError(f"{asks}, {reason}. If you trust that, pass --trust.")


def _home(function: Any) -> str | None:
    """The module that defines a function, also one that `functools.partial` has wrapped."""
    return getattr(inspect.getmodule(getattr(function, "func", function)), "__name__", None)
