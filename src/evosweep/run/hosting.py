"""Setting up the population of a user's `Trainer`."""

from pathlib import Path

from evosweep.config.resolve import Resolved
from evosweep.core.errors import InputError, blaming
from evosweep.engine import hosts
from evosweep.engine.hosted.check import check
from evosweep.engine.hosted.population import HostedPopulation
from evosweep.engine.hosted.team import Placement, Team, place
from evosweep.learners import trainer
from evosweep.record.policy import read_trainer


def population_for(resolved: Resolved) -> tuple[HostedPopulation, Placement]:
    """It starts no worker, and needs no run folder. The caller closes the population."""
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
    defaults = learner.defaults() | resolved.constants

    def checked() -> bool:
        return config.trainer.check and check(team, config, config.space, defaults)

    return HostedPopulation(team, config, checked, first), placement
