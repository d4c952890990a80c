"""Toy simulators as environments, and tiny runs on them."""

from tiny import tiny

from evosweep.envs import build_env, custom
from evosweep.rl.task import in_network_units


def config_of(factory, **settings):
    """In this process, unless the settings ask for workers."""
    return custom.Config(suite="custom", factory=factory, **{"workers": 0} | settings).resolved()


def task_of(factory, **settings):
    return in_network_units(build_env(config_of(factory, **settings)))


def simulated(learner, *overrides, env="walk"):
    return tiny(learner, f"env.factory=toy_simulators.{env}", "run_dir=run", *overrides)
