"""A run's environment and its goal, as the task that its learner takes."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from evosweep.core.arguments import Arguments
from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.core.goal import Goal
from evosweep.core.settings import validate
from evosweep.envs import EnvConfig, build_env
from evosweep.rl.spaces import kind_of
from evosweep.rl.task import Task, in_network_units


def build_task(config: EnvConfig, env: Env, goal: Goal, weights: Collection[str] = ()) -> Task:
    """Args:
    env: What the config builds.
    weights: The names of the training reward's hyperparameters.
    """
    task = in_network_units(env, goal, weights)
    if not (task.terms or goal.scoring.params):
        return task
    # Without terms, so that not even one that is NaN has a say in a score.
    scored_on = in_network_units(scoring_env(config, env, goal.scoring.params), goal)
    return dataclasses.replace(task, scored_on=scored_on)


def scoring_env(
    config: EnvConfig, env: Env, params: Mapping[str, Any], key: str = "scoring.params"
) -> Env:
    """The environment with other params. The policy acts in it in the units it was trained in."""
    if not params:
        return env
    other = build_env(with_params(config, params, key))
    spaces = {name: getattr(env, name) for name in ("observation_space", "action_space")}
    for name, space in spaces.items():
        forms = [kind_of(x).describe(as_action=False) for x in (space, getattr(other, name))]
        if forms[0] != forms[1]:
            raise InputError(
                f"{key}: they change the {name} from {space} to {getattr(other, name)}, and one "
                f"policy cannot fit both."
            )
    return dataclasses.replace(other, **spaces)


def with_params(config: EnvConfig, params: Mapping[str, Any], key: str) -> EnvConfig:
    """The resolved config with these of its `params` changed. An error names them as `key`."""
    try:
        merged = Arguments.from_config(getattr(config, "params", {})).updated(params)
        checked = validate(type(config).model_fields["params"].annotation, merged, "env.params")
        return config.model_copy(update={"params": checked}).resolved()
    except InputError as error:
        raise InputError(str(error).replace("env.params", key)) from None
