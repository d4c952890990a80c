"""Gymnasium's environments: one that is registered by name, or one that a factory makes.

`simulated` tries out such a simulator, or one of EnvPool or PettingZoo, and makes it an `Env`.
"""

import dataclasses
import importlib
import logging
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from evosweep import process
from evosweep.core.arguments import Arguments
from evosweep.core.env import STEP_CAP, Env
from evosweep.core.errors import InputError
from evosweep.core.game import GameSettings
from evosweep.envs import EnvConfig, _games, import_suite, spelled_as_in
from evosweep.envs._contract import check_declarations, discrete_faults, may_have_faults, refuse
from evosweep.plugins import sources
from evosweep.rl.frames import FramedEnv
from evosweep.rl.images import find_images
from evosweep.rl.spaces import kind_of
from evosweep.simulators import WRAPPER, rows
from evosweep.simulators.instances import GymnasiumInstances
from evosweep.simulators.probe import Description, probing
from evosweep.simulators.simulator import Simulator
from evosweep.simulators.source import SimulatorSettings, Source

logger = logging.getLogger(__name__)


class Config(SimulatorSettings, EnvConfig):
    """The name may be `module:Name-v0`, for a module that registers it when it is imported."""

    params: Arguments = Arguments()

    def resolved(self) -> "Config":
        module, colon, _ = self.name.rpartition(":")
        return self.model_copy(update={"name": module + colon + _spec(self.name).id})

    def imports(self) -> str:
        return self.name.rpartition(":")[0]


def build(config: Config) -> Env:
    gymnasium, spec = import_suite("gymnasium", "gymnasium"), _spec(config.name)
    if spec.entry_point is None:
        raise InputError(f"env.name: {config.name} is registered only as a vector environment.")
    # Its checker would repeat the checks of the trial, and slow every step down.
    options = {"disable_env_checker": True, "max_episode_steps": config.max_steps}
    make = partial(gymnasium.make, spec, **{**options, **config.params})
    files = sources.loaded_own_files() if _is_users(spec) else {}
    return simulated(source_of(make, files, config), config)


def _is_users(spec: Any) -> bool:
    """Whether the user wrote and registered it."""
    maker = spec.entry_point
    module = maker.partition(":")[0] if isinstance(maker, str) else maker.__module__
    if module.startswith("gymnasium."):  # whose import may need a library that is missing
        return False
    file = getattr(importlib.import_module(module), "__file__", None)
    return not (file and sources.is_installed(Path(file)))


def source_of(make: Callable[[], Any], files: Mapping[str, Path], config: Any) -> Source:
    seen = config.observed, isinstance(config, GameSettings) and config.global_state
    return Source(partial(GymnasiumInstances, make, *seen), files, config)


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


def simulated(source: Source, config: EnvConfig) -> Env:
    """Tries the simulator out, unless that was done for this config already."""
    found, key = source.settings.trials.found, source.settings.key
    is_new, max_steps = key not in found, config.max_steps
    description = _describe(source) if is_new else found[key]
    if not max_steps and not (description.limit and description.limit[0] == WRAPPER):
        max_steps = source.settings.fallback_max_steps
    limit = max_steps or (description.limit and description.limit[1])
    simulator = Simulator(source, description, limit or STEP_CAP, config.action_repeat)
    env = _as_game(simulator, config) if description.game else _as_env(simulator, not limit, config)
    if source.settings.find_images:
        env = dataclasses.replace(env, images=find_images(env.observation_space))
    if is_new:
        if not description.game and may_have_faults(env):
            seen = (_features(env, x) for x in (description.obs, description.next_obs))
            refuse(discrete_faults(env, *seen))
        for remark in _remarks(description, max_steps):
            logger.info("%s", remark)
    found[key] = description
    return env


def _as_env(simulator: Simulator, open_ended: bool, config: EnvConfig) -> FramedEnv:
    found = simulator.description
    spaces = found.observation_space, found.action_space
    parts = simulator.reset, simulator.step, *spaces, simulator.max_steps
    check_declarations(Env(*parts))
    return FramedEnv(
        *(*parts, simulator.render if found.can_render else None),
        open_ended=open_ended,
        action_repeat=config.action_repeat,
        simulator=simulator,
    )


def _as_game(simulator: Simulator, config: EnvConfig) -> FramedEnv:
    if not isinstance(config, GameSettings):
        raise InputError(f"env.name: {config.name} has several seats. Use env=pettingzoo.")
    return _games.as_env(_games.simulated_game(simulator, config))


def _describe(source: Source) -> Description:
    with probing(source) as ask:
        description: Description = ask("env", "describe", source.settings.trials.seconds)
        if source.settings.instances == 1 or not source.may_share_state:
            return description
        try:
            shares_state = ask("env", "shares_state")
        except InputError:  # It did not fail alone.
            shares_state = True
    return description._replace(shares_state=shares_state)


def _remarks(found: Description, max_steps: int | None) -> Iterator[str]:
    """How the simulator is taken, where that is not plain."""
    if found.left_out:
        yield (
            f"Left out of the simulator: {', '.join(found.left_out)}. The learner normalizes "
            f"instead, unless learner.normalize_observations or learner.normalize_rewards is "
            f"false. Returns are the task's own, and the policy is for the task without them."
        )
    if found.shares_state:
        yield "Instances of the simulator share state within a process, so they are kept apart."
    if max_steps or found.game:
        return
    if found.limit is None:
        long = "" if found.has_ended else " A random policy's had not ended in the trial."
        yield (
            f"The simulator declares no time limit, so episodes run to their own end.{long} One of "
            f"{STEP_CAP:,} steps is an error in scoring. env.max_steps sets a limit."
        )
    elif found.limit[0] != WRAPPER:
        yield "The simulator's {} limits episodes to {:,} steps.".format(*found.limit)


def _features(env: Env, observed: np.ndarray) -> np.ndarray:
    features = jax.vmap(kind_of(env.observation_space).features)
    return np.asarray(jax.jit(features)(rows.from_rows(env.observation_space, observed)))
