"""The stages that write what training depends on: `compose`, and `schedule` and `choose`."""

import logging

from evosweep.study import files, pipeline, recipes, release
from evosweep.study.design import Study
from evosweep.study.params import read_study
from evosweep.study.resolving import Resolver
from evosweep.study.store import Store, outputs

logger = logging.getLogger(__name__)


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
    resolver.traces.save()
    files.write_yaml(files.TRACKING, resolver.tracking)
    labels = {folder.as_posix(): label for folder, label in study.runs().items()}
    files.write_yaml(files.ARMS, {"evosweep": release.build(), "runs": labels})
    if pipeline.is_first_release():
        files.CODE.write_text(f"{release.results()}\n")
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
    current = {e.path for e in outputs() if e.recipe[recipes.RESULTS] == release.results()}
    if older := [folder for folder in study.runs() if folder.exists() and folder not in current]:
        logger.warning(
            "%d run(s) are from an evosweep that gave other results. `evosweep study plan` shows "
            "which will be trained again, and evosweep's docs/studies.md how to keep them.",
            len(older),
        )
