"""The keys that only the environment can check: the goal, and how its parameters vary."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from evosweep import envs
from evosweep.config import search
from evosweep.config.schema import Config
from evosweep.core.arguments import Arguments
from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.core.game import RATING, Game
from evosweep.core.goal import Goal
from evosweep.core.metrics import spelled_as_in
from evosweep.core.settings import Hyperparameter
from evosweep.core.space import Space
from evosweep.core.variation import PARAMETER, parameters_in
from evosweep.envs._task import build_task, with_params
from evosweep.envs._varied import check_varied, own_values, varied
from evosweep.learners import LearnerConfig, custom, off_policy, trainer
from evosweep.rl.frames import framed
from evosweep.rl.task import Task, in_network_units
from evosweep.simulators.source import ProbeCache

_SHARED_BUFFER = (
    "Members share a replay buffer, so each also learns from steps in the others' tasks."
)


def searchable_parameters(
    composed: Mapping[str, Any], learner: LearnerConfig, trials: ProbeCache
) -> dict[str, Hyperparameter]:
    """Those of the task that are to be searched or replayed. Their defaults are the task's own."""
    keys = {name: f"space.env.{name}" for name in parameters_in(sorted(search.named(composed)))}
    others = [f"{key}.{name}" for key in ("randomize", "curriculum") for name in composed[key]]
    if (keys or others) and not learner.uses_env():
        key = [*keys.values(), *others][0]
        raise InputError(f"{key}: this learner takes no environment from evosweep.")
    if not keys:
        return {}
    config = envs.env_config(composed, trials).resolved()
    return {
        PARAMETER + name: Hyperparameter(x, -math.inf, kind=int if isinstance(x, int) else float)
        for name, x in own_values(config, envs.build_env(config), keys).items()
    }


def task_of(config: Config) -> Env:
    """As the learner takes it. One of the user's own takes the environment in its own units."""
    plain, env = config.model_dump(), envs.build_env(config.env)
    by_member = config.curriculum, parameters_in(sorted(search.named(plain)))
    _check_plays(config, framed(env).game)
    if isinstance(config.learner, custom.Config):
        return varied(config.env, env, config.randomize, *by_member)
    return build_task(config.env, env, config, search.weights(plain), *by_member)


def _check_plays(config: Config, game: Game | None) -> None:
    learner = config.learner
    if game is None:
        return
    if isinstance(learner, custom.Config):
        raise InputError("learner: a game needs a built-in learner.")
    if game.cooperative and game.to_move and game.seats > 1 and dict(learner).get("memory_size"):
        raise InputError("learner.memory_size: a team that moves in turn would share one memory.")
    if game.cooperative and not game.to_move and learner.kind in ("erl", "cem_rl"):
        raise InputError("learner: ERL and CEM-RL cannot train a team that moves at once.")
    if not game.cooperative and config.scoring_share:
        raise InputError("scoring_share: in a league, league.games decides what scoring takes.")
    if config.demonstrations.data and game.cooperative and not game.to_move:
        raise InputError("demonstrations: they are not supported for a team that moves at once.")


def checked_task(
    config: Config, weights: Collection[str], space: Space
) -> tuple[Config, list[str]]:
    """The config in one spelling, and notes for the user.

    Args:
        weights: The names of the training reward's hyperparameters.
        space: What the scheduler sets.
    """
    if weights and not config.learner.learns_from_rewards():
        raise InputError(
            f"{min(weights)}: learner={config.learner.name} takes no gradients of a training "
            f"reward, so a weight would change nothing."
        )
    asked = [key for key in Goal.model_fields if getattr(config, key) != getattr(Goal(), key)]
    if isinstance(config.learner, custom.Config | trainer.Config):
        for key in (key for key in asked if key in ("metrics", "scoring")):
            raise InputError(f"{key}: a learner of your own is scored by its own `score`.")
        asked = [key for key in asked if key == "randomize"]  # that `score` answers for the others
    if not (asked or weights or config.curriculum or parameters_in(space)):
        return config, []
    env = task_of(config)
    notes = check_varied(env, space)
    differ = parameters_in(space) or any(not x.is_scheduled for x in config.curriculum.values())
    if differ and config.population > 1 and isinstance(config.learner, off_policy.ReplayConfig):
        notes.append(_SHARED_BUFFER)
    if not isinstance(env, Task):
        return _spelled(config, in_network_units(env)), notes
    config = _spelled(config, env)
    if env.game and env.game.needs_mixed_play:
        scoring = config.scoring.model_copy(update={"actions": "sampled"})
        config = config.model_copy(update={"scoring": scoring})
    is_rated = env.game and not env.game.cooperative and config.fitness == RATING
    return config.model_copy(update={"fitness": RATING if is_rated else env.fitness}), notes


def _spelled(config: Config, task: Task) -> Config:
    scoring, curricula = config.scoring, dict(config.curriculum)
    if scoring.params:
        params = dict(with_params(config.env, scoring.params, "scoring.params"))["params"]
        params = Arguments.from_config(params).only(scoring.params)
        scoring = scoring.model_copy(update={"params": params})
    for name, each in config.curriculum.items():
        if each.metric:
            metric = spelled_as_in(task.metrics, each.metric, f"curriculum.{name}.metric")
            curricula[name] = each.model_copy(update={"metric": metric})
    metrics = {name: how for name, how in config.metrics.items() if how != "sum"}
    spelled = {"metrics": metrics, "curriculum": curricula, "scoring": scoring}
    return config.model_copy(update=spelled)
