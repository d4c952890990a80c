"""Gymnasium's environments: one that is registered by name, or one that a factory makes."""

import importlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from evosweep import process
from evosweep.core.arguments import Arguments
from evosweep.core.errors import InputError
from evosweep.envs import EnvConfig, import_suite, spelled_as_in
from evosweep.envs._simulated import simulated
from evosweep.plugins import sources
from evosweep.simulators.instances import GymnasiumInstances
from evosweep.simulators.simulator import SimulatedEnv
from evosweep.simulators.source import SimulatorSettings, Source


class Config(SimulatorSettings, EnvConfig):
    """The name may be `module:Name-v0`, for a module that registers it when it is imported."""

    params: Arguments = Arguments()

    def resolved(self) -> "Config":
        module, colon, _ = self.name.rpartition(":")
        return self.model_copy(update={"name": module + colon + _spec(self.name).id})

    def imports(self) -> str:
        return self.name.rpartition(":")[0]


def build(config: Config) -> SimulatedEnv:
    gymnasium, spec = import_suite("gymnasium", "gymnasium"), _spec(config.name)
    if spec.entry_point is None:
        raise InputError(f"env.name: {config.name} is registered only as a vector environment.")
    # Its checker would repeat the checks of the trial, and slow every step down.
    options = {"disable_env_checker": True, "max_episode_steps": config.max_steps}
    make = partial(gymnasium.make, spec, **{**options, **config.params})
    return from_factory(make, sources.loaded_own_files() if own_code(config) else {}, config)


def own_code(config: Config) -> Any:
    """What makes the environment and with which arguments, if the user wrote and registered it."""
    spec = _spec(config.name)
    maker = spec.entry_point
    module = maker.partition(":")[0] if isinstance(maker, str) else maker.__module__
    if module.startswith("gymnasium."):  # whose import may need a library that is missing
        return None
    if isinstance(maker, str):
        maker = importlib.import_module("gymnasium.envs.registration").load_env_creator(maker)
    file = getattr(importlib.import_module(module), "__file__", None)
    return None if file and sources.is_installed(Path(file)) else [maker, spec.kwargs]


def from_factory(make: Callable[[], Any], files: Mapping[str, Path], config: Any) -> SimulatedEnv:
    source = Source(partial(GymnasiumInstances, make, config.observed), files, config)
    return simulated(source, config.max_steps)


def _spec(name: str) -> Any:
    registry = import_suite("gymnasium", "gymnasium").registry
    module, _, plain = name.rpartition(":")
    if module:
        process.import_from_working_folder()
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise InputError(f"env.name: {module} cannot be imported: {error}.") from None
    own = "" if module else f"If a module of yours registers it, write your_module:{plain}. "
    return registry[spelled_as_in(registry, plain, "Gymnasium", advice=own)]
