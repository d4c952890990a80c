"""No search: every member trains with the configured values, from its own random start."""

from evosweep.core.scheduler import Scheduler
from evosweep.core.space import Space
from evosweep.schedulers import SchedulerConfig, random


class Config(SchedulerConfig):
    searches = False


def build(config: Config, space: Space, population: int) -> Scheduler:
    return random.build(config, {}, population)
