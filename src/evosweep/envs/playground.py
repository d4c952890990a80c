"""Environments from MuJoCo Playground, on its JAX back end."""

from typing import Annotated, Any

from pydantic import Field

from evosweep.core.arguments import Arguments
from evosweep.core.env import LIMIT_NAMES, Env, declared_limits
from evosweep.envs import EnvConfig, as_in_defaults, import_suite, spelled_as_in
from evosweep.envs.brax import from_simulator, mujoco_render, unwrapped

# Warp, the default, batches a fixed number of worlds in one flat axis. Vision needs it.
_FIXED = {"impl": "jax"}
_NEED_WARP = ("impl", "vision", "vision_config")


class Config(EnvConfig):
    params: Arguments = Arguments()
    observed: Annotated[tuple[str, ...], Field(min_length=1)] | None = None

    def resolved(self) -> "Config":
        name = spelled_as_in(_registry().ALL_ENVS, self.name, "Playground")
        defaults = _registry().get_default_config(name).to_dict()
        settable = {key: value for key, value in defaults.items() if key not in _NEED_WARP}
        params = as_in_defaults(self.params, settable, name)
        return self.model_copy(update={"name": name, "params": params})


def build(config: Config) -> Env:
    settings = _registry().get_default_config(config.name)
    settings.update(config.params | _FIXED)
    simulator = _registry().load(config.name, settings)
    return from_playground(simulator, config.max_steps, config.observed)


def from_playground(
    simulator: Any, max_steps: int | None = None, observed: tuple[str, ...] | None = None
) -> Env:
    settings = getattr(simulator, "_config", {})  # where every subclass of MjxEnv keeps them
    own = settings.get("episode_length", 0), settings.get("action_repeat", 1)
    simulator, length, repeat = unwrapped(simulator, *own)
    declared = declared_limits([simulator, settings], LIMIT_NAMES)
    return from_simulator(
        simulator,
        max_steps or length or next(iter(declared.values()), None),
        action_repeat=repeat,
        observed=observed,
        render=mujoco_render(simulator.mj_model, _pose),
    )


def _registry() -> Any:
    return import_suite("mujoco_playground", "playground").registry


def _pose(state: Any) -> dict[str, Any]:
    return {field: getattr(state.data, field) for field in ("qpos", "mocap_pos", "mocap_quat")}
