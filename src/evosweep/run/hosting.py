"""Setting up the population of a user's `Trainer`."""

import contextlib
import logging
from pathlib import Path

from evosweep.config.resolve import Resolved
from evosweep.core.errors import InputError, blaming
from evosweep.engine import hosts
from evosweep.engine.hosted.check import check
from evosweep.engine.hosted.population import HostedPopulation
from evosweep.engine.hosted.team import Host, Placement, Team, place
from evosweep.learners import trainer
from evosweep.record import layout
from evosweep.record.policy import read_trainer

logger = logging.getLogger(__name__)


def population_for(resolved: Resolved) -> tuple[HostedPopulation, Placement]:
    """Checks the trainer if the run is new. The caller closes the population."""
    config, learner = resolved.config, resolved.config.learner
    assert isinstance(learner, trainer.Config)
    if hosts.count() > 1:
        raise InputError(
            f"learner: a trainer's run is one process, which starts its own workers, and not "
            f"{hosts.count()}. Ask for one task, or use cluster=ray for several machines."
        )
    with blaming("init_policy"):
        first = read_trainer(Path(config.init_policy).expanduser()) if config.init_policy else None
    placement = place(config.trainer.workers, config.population, resolved.actors)
    team = Team(trainer.parcel(learner), placement, config.trainer.timeout)
    with contextlib.ExitStack() as unless_checked:
        unless_checked.callback(team.close)
        if config.trainer.check and not (resolved.path / layout.MANIFEST).exists():
            _compare_imports(team, learner)
            check(team, config, config.space, learner.defaults() | resolved.constants)
        unless_checked.pop_all()
    return HostedPopulation(team, config, first), placement


def _compare_imports(team: Team, learner: trainer.Config) -> None:
    """A worker imports a module anew, and so misses what a script or a notebook did to it."""
    if not (learner.is_object and learner.module):
        return
    if team.share_out([Host.class_digest]) != [learner.source]:
        logger.warning(
            "%s differs in the workers, which import it from its file. If you have edited that "
            "file, reload it. If you have set one of its globals, use learner.params instead.",
            learner.function().__name__,
        )
