"""Where a study's runs are. DVC stores the finished ones, and this looks after the rest.

DVC deletes a stage's output before it runs the stage, so three things lie beside it:

    study/staging/             runs in training, until their stage hands them to DVC
    study/staging/.previous/   links to the outputs that DVC is about to delete, until the report
    study/.kept/               each finished run's last checkpoint, and that before its ending

Hard links are safe, because the files of a record or a checkpoint are only ever replaced whole.
"""

import contextlib
import dataclasses
import functools
import json
import logging
import os
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock
from rich.filesize import decimal

from evosweep.core.errors import InputError, RunError
from evosweep.record import endings, layout
from evosweep.record.files import acquire, as_yaml, is_locked, write_bytes, write_json
from evosweep.record.identity import Code, digest
from evosweep.record.reader import Run, load_run
from evosweep.study import project
from evosweep.study.inputs import Inputs
from evosweep.study.params import Study, Trial
from evosweep.trackers.environment import project_root

logger = logging.getLogger(__name__)

CODE = "code.json"
CLEAN = "`evosweep study clean`"


class Stored(NamedTuple):
    """A run, and the code that the study last composed for it, with the files that DVC declares."""

    run: Run
    code: Code

    @property
    def path(self) -> Path:
        return self.run.path

    @property
    def owner(self) -> Path:
        """The output that it was trained for."""
        return Path(self.run.config["run_dir"])

    @property
    def generations(self) -> int:
        return int(self.run.summary["generations"])

    @property
    def is_finished(self) -> bool:
        return bool(self.run.summary["status"] == "finished")

    def checkpoints(self) -> Path | None:
        own = self.path / layout.CHECKPOINTS
        if any(own.glob("[0-9]*")):
            return own
        return kept_checkpoints(self.run) if self.is_finished else None


def stored_run(folder: Path) -> Stored | None:
    """One that cannot be read is passed over, and left where it is."""
    try:
        stats = [(folder / name).stat() for name in (CODE, layout.CONFIG, layout.SUMMARY)]
        return _load(folder, *((stat.st_ino, stat.st_ctime_ns) for stat in stats))
    except (OSError, ValueError):
        return None


@functools.lru_cache(4096)  # by the files' versions, because each cell of a grid looks at all
def _load(folder: Path, *versions: object) -> Stored:
    return Stored(load_run(folder), Code(**json.loads((folder / CODE).read_bytes())))


def _stored_in(top: Path, *patterns: str) -> list[Stored]:
    folders = (folder for pattern in patterns for folder in sorted(top.glob(pattern)))
    return list(filter(None, (stored_run(f) for f in folders if not f.name.startswith("."))))


def _outputs_in(top: Path, *patterns: str) -> list[Stored]:
    """Without those that someone has trained in place, of whose code the study knows nothing."""
    return [x for x in _stored_in(top, *patterns) if not (x.path / layout.LOCK).exists()]


class Store:
    """A queued experiment trains in a folder of its own, and sees no other's runs."""

    def __init__(self, study: Study) -> None:
        self._study, self._wanted = study, set(study.runs())
        # In the project itself, because DVC deletes the copy that a queued experiment runs in.
        root = Path(os.path.relpath(project_root().resolve()))
        self._is_queued = root != Path()
        self._kept, self._staging = root / project.KEPT, root / project.STAGING
        if self._is_queued:
            name, commit = (os.environ.get(f"DVC_EXP_{x}", "") for x in ("NAME", "BASELINE_REV"))
            self._staging /= f"experiments/{name}-{commit[:7]}"

    def outputs(self, trial: Trial) -> list[Stored]:
        """DVC's outputs with the trial's seed, those of arms that are gone included."""
        return _outputs_in(project.RUNS, f"*/seed-{trial.seed}", f"*/seed-{trial.seed}/*=*")

    def previous(self, trial: Trial) -> list[Stored]:
        """Those with its seed that have been set aside."""
        return _stored_in(project.PREVIOUS, f"*-seed-{trial.seed}-*")

    def staged(self, trial: Trial) -> list[Stored]:
        """The runs in staging that the trial may take: its own, and those of arms that are gone."""
        return [
            stored
            for stored in _stored_in(self._staging, f"*-seed-{trial.seed}-*")
            if stored.owner == trial.folder or stored.owner not in self._wanted
        ]

    def staging(self, trial: Trial, inputs: Inputs) -> Path:
        """Other inputs get another folder, so that starting anew destroys nothing."""
        return self._staging / _name(trial.folder, inputs.summary())

    def set_aside(self, trial: Trial, is_outdated: bool) -> None:
        """Links the runs in the output of the trial's stage, if DVC is going to delete them."""
        seed = "seed-*" if trial.arm.stage == "confirm" else f"seed-{trial.seed}"
        for stored in _outputs_in(project.RUNS / trial.arm.name, seed, f"{seed}/*=*"):
            aside = project.PREVIOUS / _name(stored.path)
            with guarded():
                if is_outdated:
                    with _building(aside) as copy:
                        _copy_record(stored.path, copy, _link)
                        _link_checkpoints(stored.path / layout.CHECKPOINTS, copy)
                else:
                    _remove(aside)

    @contextlib.contextmanager
    def holding(self, trial: Trial, inputs: Inputs) -> Iterator[None]:
        """For as long as a trial is worked on, which is longer than its run's own lock lasts."""
        staging = self.staging(trial, inputs)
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

    def stage(self, trial: Trial, inputs: Inputs, source: Stored | None) -> Path:
        """Fills the trial's staging folder with the run to go on from, if there is one."""
        staging = self.staging(trial, inputs)
        if source is None:
            _remove(staging)
            staging.mkdir(parents=True)
        elif source.path.parent != self._staging:
            with _building(staging) as copy:
                _copy_record(source.path, copy, shutil.copyfile)
                _link_checkpoints(source.checkpoints(), copy)
                run_id = uuid.uuid4().hex if self._branches(trial, source) else _id(source.run)
                _update(copy, {"run_dir": inputs.config["run_dir"]}, {"run_id": run_id})
        elif source.path != staging:
            _remove(staging)
            source.path.rename(staging)
        write_json(staging / CODE, dataclasses.asdict(inputs.code))
        return staging

    def deliver(self, trial: Trial, inputs: Inputs) -> None:
        """Moves a finished run from staging to DVC's output, and keeps its last checkpoint."""
        staging = self.staging(trial, inputs)
        # DVC has emptied the output, unless the stage was started by hand.
        for path in sorted(trial.folder.glob("*")):
            is_known = path.name in (*layout.GROWING_TABLES, layout.CHECKPOINTS)
            if not (is_known or (staging / path.name).exists()):
                raise InputError(f"{path} is no part of a run, and would be deleted. Move it away.")
        asked = {key: inputs.config[key] for key in ("run_dir", "generations", "stop")}
        _update(staging, asked, {"name": trial.name})
        kept = keep_checkpoint(load_run(staging), self._kept)
        with _building(trial.folder) as output:
            _copy_record(staging, output, _link)
            if self._study.push_checkpoints:
                _link_checkpoints(kept, output)
        _remove(staging)

    def _branches(self, trial: Trial, source: Stored) -> bool:
        """Whether the run lives on elsewhere, or has gone further. A copy then needs a new id."""
        run_id = _id(source.run)
        found = self.outputs(trial) + self.previous(trial)
        found += _stored_in(self._staging, f"*-seed-{trial.seed}-*")
        owners = {stored.owner for stored in found if _id(stored.run) == run_id}
        lengths = [int(kept.name.split("-")[-2]) for kept in self._kept.glob(f"{run_id}-*")]
        has_gone_further = max(lengths, default=0) > source.generations
        return self._is_queued or has_gone_further or bool(owners & self._wanted - {trial.folder})


def forget_previous() -> None:
    """For when every stage has delivered. DVC's cache still has the runs that were replaced."""
    _remove(project.PREVIOUS)


def _name(owner: Path, *details: Any) -> str:
    """Such as `pbt-seed-0-3fa9c2d41b07`."""
    return "-".join([*owner.parts[2:4], digest([owner.as_posix(), *details])])


def _id(run: Run) -> str:
    """By which the trackers know it."""
    return str(run.manifest["run_id"])


def _update(folder: Path, config: dict[str, Any], manifest: dict[str, Any]) -> None:
    run = load_run(folder)
    write_bytes(folder / layout.CONFIG, as_yaml(run.config | config))
    write_json(folder / layout.MANIFEST, run.manifest | manifest)


# Checkpoints


def keep_checkpoint(run: Run, top: Path) -> Path | None:
    """Links what continues a finished run into `top`, where it replaces its earlier ones."""
    needed = endings.needed(run, run.path / layout.CHECKPOINTS, run.summary["generations"])
    if not needed:
        return None
    kept = top / f"{_id(run)}-{_training(run)}"
    ids = {_id(each) for each in (run, *endings.earlier(run.path))}
    earlier = [x for x in top.glob("*") if x.name.split("-")[0] in ids and x != kept]
    with _building(kept) as copy:
        for saved in needed:
            shutil.copytree(saved, copy / saved.relative_to(run.path), copy_function=_link)
    for folder in earlier:
        _remove(folder)
    return kept / layout.CHECKPOINTS


def kept_checkpoints(run: Run) -> Path | None:
    """The folder of those that this project, or the one that holds it, keeps for a finished run."""
    pattern = f"[!.]*-{_training(run)}/{layout.CHECKPOINTS}"
    roots = project_root(), *run.path.resolve().parents
    return next((kept for root in roots for kept in (root / project.KEPT).glob(pattern)), None)


def _training(run: Run) -> str:
    """Its copies share this, whatever their names and scores, and no other training does."""
    timings = zlib.crc32((run.path / layout.TIMINGS).read_bytes())
    began = run.manifest["attempts"][0]["started"]
    return f"{run.summary['generations']}-{digest([began, timings])}"


def all_checkpoints() -> list[Path]:
    return sorted(project.KEPT.glob(f"[!.]*/{layout.CHECKPOINTS}"))


def size(folders: Iterable[Path]) -> str:
    """Such as `1.2 MB`. A file with several names counts once."""
    stats = (file.stat() for folder in folders for file in folder.rglob("*") if file.is_file())
    return decimal(sum({stat.st_ino: stat.st_size for stat in stats}.values()))


def clean(everything: bool) -> str:
    """Deletes the kept checkpoints, or all that lies beside DVC. Returns what it did."""
    if not (project.KEPT.exists() or project.STAGING.exists()):
        return "Nothing is kept here."
    with guarded():
        patterns = (f"{top}/{layout.MANIFEST}" for top in ("[!.]*", "experiments/*/[!.]*"))
        staged = (file.parent for pattern in patterns for file in project.STAGING.glob(pattern))
        # A finished one waits here while another run of its stage has failed.
        idle = [run for run in staged if not (is_locked(run) or _has_finished(run))]
        doomed = [*project.KEPT.glob("[!.]*"), *idle] if everything else all_checkpoints()
        freed, left = size(doomed), size(idle)
        for folder in doomed:
            _remove(folder)
    if everything:
        return f"Deleted {len(doomed)} kept or unfinished run(s), {freed}."
    unfinished = f" {len(idle)} unfinished run(s) stay, {left}; --all deletes those too."
    return f"Deleted the checkpoints of {len(doomed)} run(s), {freed}.{unfinished * bool(idle)}"


def _has_finished(folder: Path) -> bool:
    stored = stored_run(folder)
    return bool(stored and stored.is_finished)


# Changing folders so that a kill leaves each whole


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """For looking at the stored runs and changing them in one step, which is quick."""
    try:
        with acquire(project_root() / project.KEPT / ".lock"):
            yield
    except OSError as error:
        raise RunError(f"{project.STUDY} cannot be written: {error}. No run is lost.") from None


def _remove(folder: Path) -> None:
    """Renamed first, so that a kill cannot leave half of it under its name."""
    if folder.exists():
        spent = folder.with_name(f".{folder.name}.spent")
        shutil.rmtree(spent, ignore_errors=True)
        shutil.rmtree(folder.rename(spent))


@contextlib.contextmanager
def _building(folder: Path) -> Iterator[Path]:
    """Yields a hidden folder, which takes the other's place once it is complete."""
    partial = folder.with_name(f".{folder.name}.partial")  # which the store's lock guards
    shutil.rmtree(partial, ignore_errors=True)
    yield partial
    _remove(folder)
    partial.rename(folder)


def _copy_record(source: Path, target: Path, copy_file: Callable[[str, str], object]) -> None:
    """Leaves out the run's checkpoints and hidden files, but not those that a trainer saved."""

    def left_out(folder: str, names: list[str]) -> list[str]:
        unwanted = [name for name in names if name == layout.CHECKPOINTS or name[0] == "."]
        return unwanted if Path(folder) == source else []

    shutil.copytree(source, target, ignore=left_out, copy_function=copy_file)


def _link_checkpoints(checkpoints: Path | None, run: Path) -> None:
    if checkpoints and checkpoints.is_dir():
        shutil.copytree(checkpoints, run / layout.CHECKPOINTS, copy_function=_link)


def _link(file: str, copy: str) -> None:
    try:
        os.link(Path(file).resolve(), copy)
    except OSError:  # another file system, or one without hard links
        shutil.copyfile(file, copy)
