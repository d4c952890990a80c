"""The stages that write what training depends on: `compose`, and `schedule` and `choose`."""

import logging
import uuid
import zlib
from pathlib import Path

from evosweep.record.identity import RESULTS, digest
from evosweep.study import files, pipeline, recipes
from evosweep.study.design import Study
from evosweep.study.params import read_study
from evosweep.study.resolving import Resolver
from evosweep.study.store import Store, outputs

logger = logging.getLogger(__name__)


def write_watched() -> None:
    """For a pipeline whose `compose` is not `always_changed`. Only it can tell what has changed."""
    files.write_yaml(files.WATCHED, {"visit": uuid.uuid4().hex})


def write_arms() -> None:
    study = read_study()
    resolver = Resolver(study)
    searches = resolver.searches()
    for note in resolver.notes:
        logger.info("%s", note)
    _warn_of_older_results(study)

    Store(study).adopt_outputs()  # before DVC deletes those whose recipes are about to change
    for name, orders in searches.items():
        recipes.write_orders(study.arms[name].trials()[0], orders)
    if files.TRACES in pipeline.outputs("compose"):
        files.TRACES.touch()
    files.write_yaml(files.TRACKING, resolver.tracking)
    labels = {folder.as_posix(): label for folder, label in study.runs().items()}
    files.write_yaml(files.ARMS, {"evosweep": _build(), "runs": labels})
    logger.info("%d run(s) in %d arm(s).", len(labels), len(study.arms))


def write_replays(arm: str) -> None:
    """A replay has a file for each seed, since each follows what the same seed found."""
    study = read_study()
    resolver = Resolver(study)
    for trial in {trial.stage: trial for trial in study.arms[arm].trials()}.values():
        recipes.write_orders(trial, resolver.orders(trial))
    for note in resolver.notes:
        logger.info("%s", note)


def _warn_of_older_results(study: Study) -> None:
    current = {entry.path for entry in outputs() if entry.recipe[recipes.RESULTS] == RESULTS}
    if older := [folder for folder in study.runs() if folder.exists() and folder not in current]:
        logger.warning(
            "%d run(s) are from an evosweep that gave other results. `evosweep study plan` shows "
            "which will be trained again, and evosweep's changelog how to keep them.",
            len(older),
        )


def _build() -> str:
    """A hash of the package's files, since an editable install changes under one version."""
    found = sorted(path for path in Path(__file__).parents[1].rglob("*.*") if path.is_file())
    return digest([zlib.crc32(path.read_bytes()) for path in found if path.suffix != ".pyc"])
