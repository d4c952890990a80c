"""A study's runs, in folders that DVC never deletes.

A run trains in `study/staging/`. Once finished it moves to `study/.kept/`, with its last
checkpoint, and DVC's output is a copy without that. A kept run never changes: what goes on from it
is a copy, made of hard links. That is safe because a record's files are only ever replaced whole.
"""

import contextlib
import json
import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import filelock
import yaml

from evosweep.core.errors import InputError, RunError
from evosweep.record import layout
from evosweep.record.files import write_bytes, write_json
from evosweep.record.identity import digest
from evosweep.record.lock import acquire
from evosweep.record.reader import Run, load_run
from evosweep.study import files, recipes
from evosweep.study.design import Study
from evosweep.study.recipes import Order, Recipe
from evosweep.trackers.environment import project_root

logger = logging.getLogger(__name__)

RECIPE = "recipe.json"
_DELIVERED = ".delivered"
_EXPERIMENTS = "experiments"


class Entry(NamedTuple):
    """A run and the recipe, with its seed, that it was trained for."""

    run: Run
    recipe: Recipe

    @property
    def path(self) -> Path:
        return self.run.path

    @property
    def owner(self) -> Path:
        """The output that it was trained for."""
        return Path(self.run.config["run_dir"])

    @property
    def id(self) -> str:
        """By which the trackers know it."""
        return str(self.run.manifest["run_id"])

    @property
    def attempts(self) -> int:
        return len(self.run.manifest["attempts"])

    @property
    def generations(self) -> int:
        return int(self.run.summary["generations"])

    @property
    def is_finished(self) -> bool:
        return bool(self.run.summary["status"] == "finished")

    @property
    def has_checkpoint(self) -> bool:
        return any((self.path / layout.CHECKPOINTS).glob("[0-9]*"))

    @property
    def is_delivered(self) -> bool:
        """Whether DVC has been given it."""
        return self.path.is_relative_to(files.RUNS) or (self.path / _DELIVERED).exists()


class Store:
    """A queued experiment has folders of its own. It sees the workspace's, but no other's."""

    def __init__(self, study: Study) -> None:
        # In the project itself, because DVC deletes the copy that a queued experiment runs in.
        root = Path(os.path.relpath(project_root().resolve()))
        experiment = _queued_experiment(root)
        own = Path(_EXPERIMENTS, experiment) if experiment else Path()
        self._wanted, self._is_queued = set(study.runs()), bool(experiment)
        self._staging, self._kept = root / files.STAGING / own, root / files.KEPT / own
        shared = root / files.KEPT
        self._others = [shared] if experiment else sorted(shared.glob(f"{_EXPERIMENTS}/*"))
        self._guard = shared / ".lock"

    def staging(self, order: Order) -> Path:
        return self._staging / _name(Path(order.config["run_dir"]), order.recipe)

    def kept(self, order: Order) -> Path:
        return self._kept / self.staging(order).name

    def related(self, order: Order) -> list[Entry]:
        """The runs on the order's course. An unfinished one is left to the arm that trains it."""
        pattern, owner = _on_course(order.recipe), Path(order.config["run_dir"])
        unfinished = [
            entry
            for entry in _entries(self._staging, pattern)
            if entry.path == self.staging(order)
            or (entry.owner not in self._wanted - {owner} and entry.run.status != "running")
        ]
        return [*self._finished(pattern), *unfinished]

    def latest(self, owner: Path) -> Entry | None:
        """The last run that was kept for an output, whatever its recipe."""
        found = self._finished(f"*-{digest(owner.as_posix())[:6]}-??????")
        return max(found, key=lambda entry: (entry.path / RECIPE).stat().st_mtime, default=None)

    def adopt_outputs(self) -> None:
        """Keeps the outputs that the store lacks, as after `dvc pull`. They have no checkpoint."""
        with self.guarded():
            for entry in outputs():
                known = self._finished(_on_course(entry.recipe))
                if entry.recipe not in [other.recipe for other in known]:
                    with _building(self._kept / _name(entry.owner, entry.recipe)) as copy:
                        _copy_run(entry.path, copy, _link)
                        (copy / _DELIVERED).touch()

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """For looking at the entries and changing them in one step, which is quick."""
        with guard(self._guard):
            yield

    @contextlib.contextmanager
    def holding(self, order: Order) -> Iterator[None]:
        """For as long as an order is worked on. The run's own lock ends before it is kept."""
        staging = self.staging(order)
        lock = staging.with_name(f".{staging.name}.lock")
        try:
            held = acquire(lock, 0)
        except filelock.Timeout:
            logger.info("Waiting for the process that is training in %s.", staging)
            held = acquire(lock)
        except OSError as error:
            raise RunError(f"{staging.parent} cannot be written: {error.strerror}.") from None
        with held:
            yield

    def stage(self, order: Order, source: Entry | None) -> None:
        """Fills the order's staging folder with the run to go on from, if there is one."""
        staging = self.staging(order)
        if source is None:
            remove(staging)
            staging.mkdir(parents=True)
        elif source.path.parent == self._staging:
            if source.path != staging:
                remove(staging)
                source.path.rename(staging)
        else:
            with _building(staging) as copy:
                _copy_run(source.path, copy, _link)
                if self._branches(order, source):
                    manifest = source.run.manifest | {"run_id": uuid.uuid4().hex}
                    write_json(copy / layout.MANIFEST, manifest)
        write_json(staging / RECIPE, order.recipe)

    def keep(self, order: Order) -> Path:
        """Moves a finished run out of staging. Its last checkpoint replaces all earlier ones."""
        run = load_run(self.staging(order))
        asked = {key: order.config[key] for key in ("run_dir", "generations", "stop")}
        config = yaml.safe_dump(run.config | asked, sort_keys=False, allow_unicode=True)
        write_bytes(run.path / layout.CONFIG, config.encode())
        name = Path(order.config["run_dir"]).relative_to(files.RUNS).as_posix()
        write_json(run.path / layout.MANIFEST, run.manifest | {"name": name})
        for checkpoint in (run.path / layout.CHECKPOINTS).glob("*"):
            if checkpoint.name != str(run.summary["generations"]):
                remove(checkpoint)
        earlier = _entries(self._kept, _on_course(order.recipe))
        kept = self.kept(order)
        remove(kept)
        self._kept.mkdir(parents=True, exist_ok=True)
        run.path.rename(kept)
        replaced = [e for e in earlier if e.id == run.manifest["run_id"] and e.path != kept]
        for entry in replaced if (kept / layout.CHECKPOINTS).exists() else ():
            is_copy = entry.attempts == len(run.manifest["attempts"])
            remove(entry.path if is_copy else entry.path / layout.CHECKPOINTS)
        return kept

    def _finished(self, pattern: str) -> list[Entry]:
        return [entry for top in (self._kept, *self._others) for entry in _entries(top, pattern)]

    def _branches(self, order: Order, source: Entry) -> bool:
        """Whether the run lives on elsewhere, or has gone further. A copy then needs a new id."""
        if self._is_queued or source.path.parent != self._kept:
            return True
        others = self._wanted - {Path(order.config["run_dir"])}
        return any(
            entry.owner in others or entry.attempts > source.attempts
            for entry in self._finished(_on_course(order.recipe))
            if entry.id == source.id
        )


def outputs() -> list[Entry]:
    """The finished runs among DVC's outputs, those of arms that are gone included."""
    found = [*_entries(files.RUNS, "*/*"), *_entries(files.RUNS, "*/*/*=*")]
    return [entry for entry in found if entry.is_finished]


def deliver(kept: Path, output: Path) -> None:
    # DVC has emptied the output, unless the stage was started by hand.
    for path in sorted(output.glob("*")):
        if not (kept / path.name).exists() and path.name not in layout.GROWING_TABLES:
            raise InputError(f"{path} is no part of a run, and would be deleted. Move it away.")
    shutil.rmtree(output, ignore_errors=True)
    # Checkpoints are large, and their bytes differ each time.
    _copy_run(kept, output, shutil.copyfile, without=layout.CHECKPOINTS)
    (kept / _DELIVERED).touch()


@contextlib.contextmanager
def guard(lock: Path) -> Iterator[None]:
    try:
        with acquire(lock):
            yield
    except OSError as error:
        raise RunError(f"{files.STUDY} cannot be written: {error}. No run is lost.") from None


def remove(folder: Path) -> None:
    """Renamed first, so that a kill cannot leave half of it under its name."""
    if folder.exists():
        spent = folder.with_name(f".{folder.name}.spent")
        shutil.rmtree(spent, ignore_errors=True)
        shutil.rmtree(folder.rename(spent))


def _queued_experiment(root: Path) -> str | None:
    name, commit = (os.environ.get(f"DVC_EXP_{part}", "") for part in ("NAME", "BASELINE_REV"))
    return None if root == Path() else f"{name}-{commit[:7]}"


def _name(owner: Path, recipe: Recipe) -> str:
    """It begins for people, and goes on so that a pattern finds a course or an output."""
    hashes = recipes.key(recipe), digest(owner.as_posix())[:6], digest(recipe)[:6]
    return "-".join([*owner.parts[2:4], *hashes])


def _on_course(recipe: Recipe) -> str:
    """The pattern for the names of runs that differ from this one only in how they end."""
    return f"*-{recipes.key(recipe)}-*"


def _entries(top: Path, pattern: str) -> list[Entry]:
    """One that cannot be read is passed over, and left where it is."""
    entries = []
    for file in sorted(top.glob(f"{pattern}/{RECIPE}")):
        if not file.parent.name.startswith("."):
            with contextlib.suppress(OSError, ValueError):
                entries.append(Entry(load_run(file.parent), json.loads(file.read_bytes())))
    return entries


@contextlib.contextmanager
def _building(folder: Path) -> Iterator[Path]:
    """Yields a hidden folder, which takes the other's place once it is complete."""
    partial = folder.with_name(f".{folder.name}.partial")  # which the store's lock guards
    shutil.rmtree(partial, ignore_errors=True)
    yield partial
    remove(folder)
    partial.rename(folder)


def _copy_run(
    source: Path, target: Path, copy_file: Callable[[str, str], object], without: str = ""
) -> None:
    """Leaves out the run's own hidden files, but not those that a user's trainer saved."""

    def left_out(folder: str, names: list[str]) -> list[str]:
        return [n for n in names if Path(folder) == source and (n == without or n[0] == ".")]

    shutil.copytree(source, target, ignore=left_out, copy_function=copy_file)


def _link(file: str, copy: str) -> None:
    try:
        os.link(Path(file).resolve(), copy)
    except OSError:  # another file system, or one without hard links
        shutil.copyfile(file, copy)
