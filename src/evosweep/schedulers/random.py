"""Random search: each member keeps its first draw. It is the control at equal budget."""

from functools import partial

from evosweep.core.scheduler import Scheduler, draw_uniformly, no_op
from evosweep.core.space import Space
from evosweep.schedulers import SchedulerConfig


class Config(SchedulerConfig):
    pass


def build(config: SchedulerConfig, space: Space, population: int) -> Scheduler:
    return Scheduler(space, partial(draw_uniformly, space), update=no_op)
