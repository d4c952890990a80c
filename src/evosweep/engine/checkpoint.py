"""A run's checkpoints: which are kept, and which one a resumed run can use."""

import logging
import shutil
from pathlib import Path

from evosweep.core.errors import RunError
from evosweep.engine import hosts
from evosweep.engine.population import DamagedCheckpoint, Population, State
from evosweep.engine.progress import Progress

logger = logging.getLogger(__name__)


class Checkpoints:
    """One folder for each generation that was saved, named by its number."""

    def __init__(self, folder: Path, population: Population, keep: int) -> None:
        self._folder, self._population, self._keep = folder, population, keep

    def save(self, state: State, progress: Progress) -> None:
        self._population.save(self._folder / str(progress.generation), state, progress.to_json())
        if hosts.is_first():
            for generation in self._generations()[self._keep :]:
                # Renamed first, so that a kill cannot leave half of it under its number.
                shutil.rmtree(self._move(generation, f"{generation}.old-tmp"))

    def restore(self, at_most: int) -> tuple[State, Progress] | None:
        """The newest checkpoint that is not damaged, up to a generation. Nothing is written."""
        for generation in self._generations():
            if generation <= at_most and (restored := self._restore(generation)):
                return restored
        return None

    def clear_after(self, generation: int) -> None:
        """Frees the names of checkpoints that could not be used, and deletes unfinished saves."""
        if hosts.is_first():
            self._folder.mkdir(exist_ok=True)
            for unfinished in self._folder.glob("[0-9]*-tmp*"):
                shutil.rmtree(unfinished)
            for later in self._generations():
                if later > generation:
                    self._move(later, f"unusable-{later}.old")
        hosts.wait_for_all()

    def _generations(self) -> list[int]:
        """Newest first."""
        names = [path.name for path in self._folder.iterdir()] if self._folder.exists() else []
        return sorted(map(int, filter(str.isdecimal, names)), reverse=True)

    def _move(self, generation: int, name: str) -> Path:
        shutil.rmtree(self._folder / name, ignore_errors=True)
        return (self._folder / str(generation)).rename(self._folder / name)

    def _restore(self, generation: int) -> tuple[State, Progress] | None:
        folder = self._folder / str(generation)
        try:
            state, progress = self._restore_or_confirm_damage(folder)
        except DamagedCheckpoint as error:
            logger.warning("Checkpoint %s is damaged: %s", folder, _cause(error))
            return None
        except Exception as error:  # such as a file system that is away, or too little memory
            raise RunError(
                f"checkpoint {folder} could not be read: {_cause(error)}. Nothing was changed. "
                f"Try again, or delete that folder to go on from an earlier one."
            ) from error
        return state, Progress.from_json(progress)

    def _restore_or_confirm_damage(self, folder: Path) -> tuple[State, dict]:
        """Libraries report a file that they may not open as missing, so all are read here too."""
        try:
            return self._population.restore(folder)
        except DamagedCheckpoint:
            _read_through(folder)
            return self._population.restore(folder)


def _read_through(path: Path) -> None:
    if path.is_dir():
        for inner in path.iterdir():
            _read_through(inner)
        return
    with path.open("rb") as file:
        while file.read(2**20):
            pass


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0][:200].rstrip(".") or type(error).__name__
