"""One adapter per suite of environments, found by the config's `env.suite`.

A module defines `Config`, a subclass of `EnvConfig`, and `build(config) -> Env`. So that their
parameters can vary, the suites in JAX do that in two steps: `make(config, changes)` gives the
suite's own object with some of its `arguments` changed, and `adapt(made, config)` the `Env`. Where
the tuning depends on what is made, `kinds_of(config)` names its files.
"""

import contextlib
import dataclasses
import importlib
import re
import sys
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Annotated, Any, ClassVar, Self

import jax
from pydantic import Field

from evosweep.core.env import Env
from evosweep.core.errors import InputError, suggest
from evosweep.core.settings import Count, Settings, section, validate
from evosweep.plugins.factory import as_declared
from evosweep.plugins.modules import find_module, naming_extras, require
from evosweep.rl.frames import framed, with_action_repeat, with_frame_stack
from evosweep.rl.images import find_images
from evosweep.rl.kinds import mask_columns
from evosweep.rl.spaces import kind_of
from evosweep.simulators.source import ProbeCache, SimulatorSettings

# Far above real use, so that a slip of the finger cannot exhaust the memory.
MAX_FRAMES = 1024


class EnvConfig(Settings):
    no_parameters: ClassVar[str] = "It takes none."

    suite: str
    name: str
    max_steps: Count | None = None  # the environment's own limit by default
    frame_stack: Annotated[Count, Field(le=MAX_FRAMES)] = 1
    action_repeat: Annotated[Count, Field(le=MAX_FRAMES)] = 1
    find_jax_images: bool = True  # or else JAX has only a lone (height, width, channels) as one

    def resolved(self) -> "EnvConfig":
        """The config as it is recorded and fingerprinted, such as with its name spelled right."""
        return self

    def arguments(self) -> dict[str, Any]:
        """All that an environment in JAX is made with: its `params`, and the defaults."""
        return {}

    def unrandomized(self) -> Self:
        """Without any randomizer of the suite's own."""
        return self

    def imports(self) -> str:
        """The module that its name asks to import, if any."""
        return ""

    def label(self) -> str:
        """The environment's part of a run's name: `cartpole` for `CartPole-v1`."""
        return re.sub(r"\W+", "-", re.sub(r"-v\d+$", "", self.name)).lower()


def env_config(config: Mapping[str, Any], trials: ProbeCache | None = None) -> EnvConfig:
    """The `env` section of a whole config, validated by its suite.

    Args:
        trials: Configs that share these try out and pack the same simulator only once.
    """
    given = section(config, "env")
    suite = find_module(sys.modules[__name__], given.get("suite"), "env.suite")
    checked: EnvConfig = validate(suite.Config, given, "env")
    return checked.sharing(trials) if trials and isinstance(checked, SimulatorSettings) else checked


def build_env(config: EnvConfig) -> Env:
    with naming_extras("env: it"):
        return _with_frames(_suite(config).build(config), config)


def build_with(config: EnvConfig, changes: Mapping[str, Any]) -> Env:
    """An environment in JAX with other arguments, which may be traced."""
    with jax.ensure_compile_time_eval():  # so that only what depends on them is traced
        made = _suite(config).make(config, changes)
    return _with_frames(_suite(config).adapt(made, config), config)


def _suite(config: EnvConfig) -> Any:
    return find_module(sys.modules[__name__], config.suite, "env.suite")


def _with_frames(env: Env, config: EnvConfig) -> Env:
    for key in ("frame_stack", "action_repeat") if framed(env).game else ():
        if getattr(config, key) > 1:
            raise InputError(f"env.{key}: it is not supported in a game. Try learner.memory_size.")
    is_masked = mask_columns(kind_of(env.observation_space), kind_of(env.action_space))
    if config.action_repeat > 1 and is_masked:
        raise InputError(
            "env.action_repeat: this environment has an action mask, so an action that is legal "
            "now may be illegal when it is repeated. Leave it at 1."
        )
    if framed(env).simulator is None:
        if config.find_jax_images and (images := find_images(env.observation_space)):
            env = dataclasses.replace(framed(env), images=images)
        env = with_action_repeat(env, config.action_repeat)
    return with_frame_stack(env, config.frame_stack)


def import_suite(module: str, extra: str) -> ModuleType:
    require(extra, module.partition(".")[0], purpose=f"env={extra}")
    # MJX prints which of its back ends it lacks, and standard output is for data.
    with contextlib.redirect_stdout(sys.stderr), naming_extras(f"env={extra}", extra):
        return importlib.import_module(module)


def spelled_as_in(known: Iterable[str], name: str, suite: str, advice: str = "") -> str:
    """The suite's own spelling of a name that was typed in any letter case."""
    names = {option.lower(): option for option in known}
    if name.lower() not in names:
        hint = suggest(name, names.values())
        raise InputError(f"env.name: {suite} has no environment '{name}'. {advice}{hint}")
    return names[name.lower()]


def as_in_defaults(
    given: Mapping[str, Any], defaults: Mapping[str, Any], name: str, key: str = "env.params"
) -> dict[str, Any]:
    """The given parameters of an environment, each as the kind of value that its default is."""
    params = {}
    for parameter, value in given.items():
        where = f"{key}.{parameter}"
        if parameter not in defaults:
            hint = suggest(parameter, defaults) if defaults else "It takes none."
            raise InputError(f"{where}: {name} has no such parameter. {hint}")
        default = defaults[parameter]
        if isinstance(default, Mapping) != isinstance(value, Mapping):
            raise InputError(f"{where}: expected a value like {default!r}, got {value!r}.")
        params[parameter] = (
            as_in_defaults(value, default, name, where)
            if isinstance(default, Mapping)
            else as_declared(value, type(default), where)
        )
    return params
