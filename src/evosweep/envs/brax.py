"""Environments from Brax."""

import inspect
import warnings
from typing import Any, Literal

from evosweep.core.arguments import Arguments
from evosweep.core.env import LIMIT_NAMES, Env, declared_limits
from evosweep.envs import EnvConfig, as_in_defaults, import_suite, spelled_as_in
from evosweep.envs._physics import from_simulator, mujoco_render, unwrapped

EPISODE_LENGTH = 1000  # Brax's environments have none of their own; this is `create`'s default


class Config(EnvConfig):
    backend: Literal["generalized", "spring", "positional", "mjx"]
    params: Arguments = Arguments()

    def resolved(self) -> "Config":
        name = spelled_as_in(_registry(), self.name, "Brax")
        defaults = {
            parameter.name: parameter.default
            for parameter in inspect.signature(_registry()[name]).parameters.values()
            if parameter.default is not parameter.empty and parameter.name != "backend"
        }
        params = as_in_defaults(self.params, defaults, name)
        return self.model_copy(update={"name": name, "params": params})


def build(config: Config) -> Env:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Brax System, piplines and environments are not actively")
        make = import_suite("brax.envs", "brax").get_environment
        simulator = make(config.name, backend=config.backend, **config.params)
    return from_brax(simulator, config.max_steps)


def from_brax(simulator: Any, max_steps: int | None = None) -> Env:
    bare = unwrapped(simulator, 0, 1)[0]
    declared = declared_limits([bare], (*LIMIT_NAMES, "episode_length"))
    simulator, length, repeat = unwrapped(
        simulator, next(iter(declared.values()), EPISODE_LENGTH), 1
    )
    model = getattr(getattr(simulator, "sys", None), "mj_model", None)
    render = None if model is None else mujoco_render(model, _pose)
    return from_simulator(simulator, max_steps or length, action_repeat=repeat, render=render)


def _registry() -> dict[str, Any]:
    """Brax has no public list of its environments."""
    registry: dict[str, Any] = import_suite("brax.envs", "brax")._envs
    return registry


def _pose(state: Any) -> dict[str, Any]:
    return {"qpos": state.pipeline_state.q}
