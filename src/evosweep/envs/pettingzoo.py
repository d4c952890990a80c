"""PettingZoo's games, which are simulators. Their seats move in turn or at once."""

import re
from functools import partial
from typing import Any

from evosweep.core.arguments import Arguments
from evosweep.core.env import Env
from evosweep.core.game import GameSettings
from evosweep.envs import EnvConfig, import_suite, spelled_as_in
from evosweep.envs._games import tuning_of
from evosweep.envs.gymnasium import simulated, source_of
from evosweep.plugins import sources
from evosweep.rl.frames import framed
from evosweep.simulators.source import SimulatorSettings


class Config(SimulatorSettings, GameSettings, EnvConfig):
    params: Arguments = Arguments()

    def resolved(self) -> "Config":
        name = spelled_as_in(_registry(), _short(self.name), "PettingZoo")
        return self.model_copy(update={"name": name})


def kinds_of(config: Config) -> list[str]:
    return tuning_of(framed(build(config)).game)


def build(config: Config) -> Env:
    spec = _registry()[config.name]
    files = {} if str(spec.entry_point).startswith("pettingzoo.") else sources.loaded_own_files()
    return simulated(source_of(partial(spec.make, **config.params), files, config), config)


def _registry() -> dict[str, Any]:
    suite = import_suite("pettingzoo", "pettingzoo")
    return {_short(name): x for name, x in (suite.aec_registry | suite.parallel_registry).items()}


def _short(name: str) -> str:
    """As its module is named: `connect_four_v3` for `classic/connect_four-v3`."""
    return re.sub(r"-(v\d+)$", r"_\1", name.rpartition("/")[2])
