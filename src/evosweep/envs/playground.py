"""Environments from MuJoCo Playground, on its JAX back end."""

import contextlib
import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import jax
from pydantic import Field

from evosweep import process
from evosweep.core.arguments import Arguments
from evosweep.core.env import LIMIT_NAMES, Env, declared_limits
from evosweep.core.errors import InputError
from evosweep.core.nested import merged
from evosweep.envs import EnvConfig, as_in_defaults, import_suite, spelled_as_in
from evosweep.envs.brax import from_simulator, mujoco_render, unwrapped

# Warp, the default, batches a fixed number of worlds in one flat axis. Vision needs it.
_FIXED = {"impl": "jax"}
_NEED_WARP = ("impl", "vision", "vision_config")
_REACHER = "mujoco_playground._src.dm_control_suite.reacher"
_MODEL_KEY = "evosweep_model_key"  # in a state's info

Randomizer = Callable[[Any, jax.Array], tuple[Any, Any]]
"""From a model and a batch of keys, to a batch of models and the axis of each field, if any."""


class Config(EnvConfig):
    params: Arguments = Arguments()
    observed: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    randomizer: bool = False

    def resolved(self) -> "Config":
        name = spelled_as_in(_registry().ALL_ENVS, self.name, "Playground")
        params = as_in_defaults(self.params, _defaults(name), name)
        if self.randomizer and _randomizer(name) is None:
            others = ", ".join(filter(_randomizer, _registry().ALL_ENVS))
            raise InputError(f"env.randomizer: Playground has none for {name}, only for {others}.")
        return self.model_copy(update={"name": name, "params": params})

    def arguments(self) -> dict[str, Any]:
        return dict(merged(_defaults(self.name), dict(self.params)))

    def unrandomized(self) -> Self:
        return self.model_copy(update={"randomizer": False})


def build(config: Config) -> Env:
    return adapt(make(config, {}), config)


def make(config: Config, changes: Mapping[str, Any]) -> Any:
    settings = _registry().get_default_config(config.name)
    settings.update(config.params | _FIXED)
    with settings.ignore_type():  # a tracer is no float
        settings.update(changes)
    return _registry().load(config.name, settings)


def adapt(simulator: Any, config: Config) -> Env:
    randomizer = _randomizer(config.name) if config.randomizer else None
    return from_playground(simulator, config.max_steps, config.observed, randomizer)


def from_playground(
    simulator: Any,
    max_steps: int | None = None,
    observed: tuple[str, ...] | None = None,
    randomizer: Randomizer | None = None,
) -> Env:
    settings = getattr(simulator, "_config", {})  # where every subclass of MjxEnv keeps them
    own = settings.get("episode_length", 0), settings.get("action_repeat", 1)
    simulator, length, repeat = unwrapped(simulator, *own)
    _move_to_jax(simulator.unwrapped)
    declared = declared_limits([simulator, settings], LIMIT_NAMES)
    return from_simulator(
        _Randomized(simulator, randomizer) if randomizer else simulator,
        max_steps or length or next(iter(declared.values()), None),
        action_repeat=repeat,
        observed=observed,
        render=mujoco_render(simulator.mj_model, _pose),
    )


def _move_to_jax(simulator: Any) -> None:
    """Playground's own factories choose Warp, unless they are told otherwise."""
    if simulator.mjx_model.impl.value == _FIXED["impl"]:
        return
    if getattr(simulator, "_config", {}).get("vision"):
        raise InputError("env: Playground's vision needs Warp, and evosweep runs it on JAX.")
    mjx = import_suite("mujoco.mjx", "playground")
    simulator._mjx_model = mjx.put_model(simulator.mj_model, **_FIXED)


@dataclass(frozen=True)
class _Randomized:
    """Each episode has a model of its own. Playground's wrapper keeps one for each environment."""

    simulator: Any
    randomizer: Randomizer

    @property
    def action_size(self) -> int:
        return int(self.simulator.action_size)

    def reset(self, key: jax.Array) -> Any:
        key, model_key = jax.random.split(key)
        state = self._with_model(model_key).reset(key)
        return state.replace(info=state.info | {_MODEL_KEY: model_key})

    def step(self, state: Any, action: jax.Array) -> Any:
        model_key = state.info[_MODEL_KEY]
        state = self._with_model(model_key).step(state, action)
        return state.replace(info=state.info | {_MODEL_KEY: model_key})

    def _with_model(self, key: jax.Array) -> Any:
        models, axes = self.randomizer(self.simulator.mjx_model, key[None])
        own = copy.copy(self.simulator)
        own._mjx_model = jax.tree.map(
            lambda x, axis: x if axis is None else x.squeeze(axis), models, axes
        )
        return own


def _defaults(name: str) -> dict[str, Any]:
    defaults = _registry().get_default_config(name).to_dict()
    return {key: value for key, value in defaults.items() if key not in _NEED_WARP}


def _randomizer(name: str) -> Randomizer | None:
    with contextlib.redirect_stdout(None):  # where it says that there is none
        found: Randomizer | None = _registry().get_domain_randomizer(name)
    return found


def _registry() -> Any:
    suite = import_suite("mujoco_playground", "playground")
    # Its reacher compares versions as text, and so takes 3.10 to be older than 3.3.
    process.amend_import(_REACHER, "mujoco", __version__="3.3.0")
    return suite.registry


def _pose(state: Any) -> dict[str, Any]:
    return {field: getattr(state.data, field) for field in ("qpos", "mocap_pos", "mocap_quat")}
