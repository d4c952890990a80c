"""The best policy of a run that has no champion yet, and that may be training meanwhile."""

import contextlib
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from evosweep.core.errors import InputError
from evosweep.engine.race import strongest
from evosweep.record import kept, layout
from evosweep.record.policy import DESCRIPTION, read_trainer
from evosweep.record.reader import Run, champion_generation, load_run

logger = logging.getLogger(__name__)

_Read = TypeVar("_Read")


def read_best(path: Path, read: Callable[[Path], _Read]) -> _Read:
    """Reads the champion, or else the best policy so far, and then says which that is.

    A run deletes the policies that it has outgrown, their description first. So one that still
    has it afterwards was whole while it was read.
    """
    while run := _unfinished(path):
        folder, name = _best_so_far(run)
        try:
            result = read(folder)
        except (InputError, OSError):
            if (folder / DESCRIPTION).exists():
                raise
            continue
        if (folder / DESCRIPTION).exists():
            logger.warning("%s has not finished (%s). Using %s.", path, run.status, name)
            return result
    return read(path)


@contextlib.contextmanager
def best_trainer(path: Path) -> Iterator[Path]:
    """Likewise for a trainer, which reads its files itself: a copy that the run cannot delete."""
    with tempfile.TemporaryDirectory() as aside:

        def copy(folder: Path) -> Path:
            read_trainer(folder)  # so that an error names the original
            if folder == path:
                return path
            return shutil.copytree(folder, Path(tempfile.mkdtemp(dir=aside), layout.POLICY))

        yield read_best(path, copy)


def _unfinished(path: Path) -> Run | None:
    run = load_run(path) if (path / layout.MANIFEST).exists() else None
    return run if run and run.summary["status"] != "finished" else None


def _best_so_far(run: Run) -> tuple[Path, str]:
    """Its folder and its name. The result of a run that is continued stands until the new one."""
    if (run.path / layout.POLICY / DESCRIPTION).exists() and (when := champion_generation(run)):
        return run.path / layout.POLICY, f"the champion that it had after generation {when}"
    leaders = kept.leaders(run)
    whole = {x: leaders[x] for x in leaders if (run.path / x.folder / DESCRIPTION).exists()}
    for entry in strongest(whole, 1):
        who = f"member {entry.member} of generation {entry.generation}"
        return (
            run.path / entry.folder,
            f"its best policy so far, {who} (fitness {whole[entry]:.5g})",
        )
    advice = "Wait for its next generation." if run.status == "running" else "Resume it first."
    raise InputError(f"{run.path} has no policy yet: the run is {run.status}. {advice}")
