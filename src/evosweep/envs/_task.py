"""A run's environment and its goal, as the task that its learner takes."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from evosweep.core.arguments import Arguments
from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.core.game import LeagueSettings
from evosweep.core.goal import Goal
from evosweep.core.nested import flatten
from evosweep.core.settings import validate
from evosweep.core.variation import Curriculum
from evosweep.envs import EnvConfig, build_env
from evosweep.envs._games import game_task
from evosweep.envs._varied import varied
from evosweep.rl.frames import framed
from evosweep.rl.spaces import same_form
from evosweep.rl.task import Task, in_network_units


def build_task(
    config: EnvConfig,
    env: Env,
    goal: Goal,
    weights: Collection[str] = (),
    curricula: Mapping[str, Curriculum] = {},
    searched: Collection[str] = (),
) -> Task:
    """Args:
    env: What the config builds.
    weights: The names of the training reward's hyperparameters.
    searched: Those of the task's parameters in which members differ.
    """
    task = _task(varied(config, env, goal.randomize, curricula, searched), goal, weights)
    is_scored_alike = goal.scoring.randomize and not goal.scoring.params
    if is_scored_alike and not (task.terms or curricula or searched):
        return task
    # Without terms, so that not even one that is NaN has a say in a score.
    return dataclasses.replace(task, scored_on=scoring_task(config, env, goal))


def scoring_task(config: EnvConfig, env: Env, goal: Goal, key: str = "scoring.params") -> Task:
    """The same for all members. A parameter that `scoring.params` gives is not drawn."""
    params, randomizes = goal.scoring.params, goal.scoring.randomize
    own = with_params(config, params, key) if params else config
    own = own if randomizes else own.unrandomized()
    if params or own != config:
        env = _in_units_of(env, build_env(own), key)
    ranges = {k: x for k, x in goal.randomize.items() if randomizes and k not in flatten(params)}
    return _task(varied(own, env, ranges), goal)


def _task(env: Env, goal: Goal, weights: Collection[str] = ()) -> Task:
    game = framed(env).game
    if goal.league != LeagueSettings() and (game is None or game.cooperative):
        raise InputError("league: it is for a game between rivals, and this environment is none.")
    return game_task(framed(env), goal, weights) if game else in_network_units(env, goal, weights)


def _in_units_of(env: Env, other: Env, key: str) -> Env:
    """A policy acts in the other environment in the units that it was trained in."""
    spaces = {name: getattr(env, name) for name in ("observation_space", "action_space")}
    for name, space in spaces.items():
        if not same_form(space, getattr(other, name)):
            raise InputError(
                f"{key}: they change the {name} from {space} to {getattr(other, name)}, and one "
                f"policy cannot fit both."
            )
    return dataclasses.replace(other, **spaces)


def with_params(config: EnvConfig, params: Mapping[str, Any], key: str) -> EnvConfig:
    """The resolved config with these of its `params` changed. An error names them as `key`."""
    if "params" not in type(config).model_fields:
        raise InputError(f"{key}: {config.suite}'s environments take no parameters.")
    try:
        merged = Arguments.from_config(getattr(config, "params", {})).updated(params)
        checked = validate(type(config).model_fields["params"].annotation, merged, "env.params")
        return config.model_copy(update={"params": checked}).resolved()
    except InputError as error:
        raise InputError(str(error).replace("env.params", key)) from None
