"""Training a finished run again without touching it, when it cannot go on from its very end.

The new attempt is an ordinary run in a hidden folder inside the old one. It replaces the old one
once it has finished. The caller holds the outer folder's lock.
"""

import shutil
from pathlib import Path

from evosweep.record import endings, layout
from evosweep.record.files import as_json, files_in, keep_only, write_together
from evosweep.record.policy import entries_in, keep_entries
from evosweep.record.reader import Run, load_run

_CARRIED = (*layout.GROWING_TABLES, layout.CONFIG, layout.WANDB)


def under_way(folder: Path) -> Run | None:
    aside = folder / layout.RETRAINING
    return load_run(aside) if (aside / layout.MANIFEST).exists() else None


def begin(folder: Path, generation: int) -> None:
    """Copies the run as it stood after `generation`, whose checkpoint can be read, or 0."""
    aside = folder / layout.RETRAINING
    if aside.exists():
        shutil.rmtree(aside)  # what a kill left of one
    aside.mkdir()
    if generation:
        for saved in endings.needed(load_run(folder), folder / layout.CHECKPOINTS, generation):
            shutil.copytree(saved, aside / saved.relative_to(folder))
        _copy_policies(folder, aside)
    steps = dict.fromkeys(("env_steps", "training_steps", "scoring_steps"), 0)
    summary = {"status": "interrupted", "generations": generation, **steps, "champion": None}
    files = {aside / layout.SUMMARY: as_json(summary)}
    write_together(files | _copies(folder, aside, *_CARRIED, layout.MANIFEST))


def adopt_if_finished(folder: Path) -> None:
    """Safe to call again after a kill: the hidden run is whole until the outer one is."""
    finished = under_way(folder)
    if finished is None or finished.summary["status"] != "finished":
        return
    aside = finished.path
    policy = [f"{layout.POLICY}/{name}" for name in files_in(aside / layout.POLICY)]
    names = *_CARRIED, *policy, layout.SCHEDULE, layout.MANIFEST, layout.SUMMARY
    _copy_policies(aside, folder)
    write_together(_copies(aside, folder, *names))
    keep_entries(folder, entries_in(aside))
    keep_only(folder / layout.POLICY / layout.TRAINER, [folder / name for name in policy])
    for name in layout.GROWING_TABLES:
        if not (aside / name).exists():
            (folder / name).unlink(missing_ok=True)
    if (aside / layout.CHECKPOINTS).exists():
        if (folder / layout.CHECKPOINTS).exists():
            (folder / layout.CHECKPOINTS).rename(aside / "replaced")
        (aside / layout.CHECKPOINTS).rename(folder / layout.CHECKPOINTS)
    (aside / layout.MANIFEST).unlink()
    shutil.rmtree(aside)


def _copies(source: Path, target: Path, *names: str) -> dict[Path, bytes]:
    return {target / n: (source / n).read_bytes() for n in names if (source / n).exists()}


def _copy_policies(source: Path, target: Path) -> None:
    for name in files_in(source / layout.POLICIES):
        write_together(_copies(source, target, f"{layout.POLICIES}/{name}"))
