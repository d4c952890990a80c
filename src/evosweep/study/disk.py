"""What the runs that a study keeps cost on disk, and freeing that."""

from collections.abc import Iterable
from pathlib import Path

from rich.filesize import decimal

from evosweep.record import layout
from evosweep.record.lock import is_locked
from evosweep.study import files, store

CLEAN = "`evosweep study clean`"


def checkpoints() -> list[Path]:
    """Those of finished runs, queued experiments included."""
    found = (run / layout.CHECKPOINTS for run in _runs(files.KEPT))
    return [folder for folder in found if folder.is_dir()]


def size(folders: Iterable[Path]) -> str:
    """Such as `1.2 MB`. A file with several names counts once."""
    stats = (file.stat() for folder in folders for file in folder.rglob("*") if file.is_file())
    return decimal(sum({stat.st_ino: stat.st_size for stat in stats}.values()))


def clean(everything: bool) -> str:
    """Deletes the checkpoints of finished runs, or all that is kept. Returns what it did."""
    if not (files.KEPT.exists() or files.STAGING.exists()):
        return "Nothing is kept here."
    with store.guard(files.KEPT / ".lock"):
        idle = [run for run in _runs(files.STAGING) if not is_locked(run)]
        doomed = [*_runs(files.KEPT), *idle] if everything else checkpoints()
        freed, left = size(doomed), size(idle)
        for folder in doomed:
            store.remove(folder)
    if everything:
        return f"Deleted {len(doomed)} kept or unfinished run(s), {freed}."
    unfinished = f" {len(idle)} unfinished run(s) stay, {left}; --all deletes those too."
    return f"Deleted the checkpoints of {len(doomed)} run(s), {freed}.{unfinished * bool(idle)}"


def _runs(top: Path) -> list[Path]:
    manifests = (top.glob(f"{pattern}/{layout.MANIFEST}") for pattern in ("*", "experiments/*/*"))
    return [file.parent for found in manifests for file in found if file.parent.name[0] != "."]
