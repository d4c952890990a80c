"""Building a stored run's environment or learner again. Its folder may be someone else's.

`objects` holds the user's own, by section, to be used in place of what the run names. Under
`env.params`, say, it holds arguments that the record cannot give back.
"""

import inspect
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from evosweep import envs
from evosweep.core.arguments import Arguments
from evosweep.core.axes import Split
from evosweep.core.env import Env
from evosweep.core.goal import Actions, Goal, Scoring
from evosweep.core.learner import Learner
from evosweep.core.settings import section, validate
from evosweep.core.trainer import Trainer
from evosweep.envs import custom as custom_env
from evosweep.envs._task import scoring_env
from evosweep.learners import custom as custom_learner
from evosweep.learners import trainer
from evosweep.plugins import syntax
from evosweep.plugins.factory import OBJECT, Factory
from evosweep.plugins.trust import admit, admit_arguments, admit_module
from evosweep.policy.loaded import check_suits
from evosweep.record.identity import Code
from evosweep.record.policy import read_trainer
from evosweep.record.reader import Run
from evosweep.rl.actor import Actor
from evosweep.rl.task import Task
from evosweep.rl.units import in_network_units

logger = logging.getLogger(__name__)

_Factory = TypeVar("_Factory", bound=Factory)


def reopen_env(
    run: Run, trust: bool, objects: Mapping[str, Any] = {}
) -> tuple[envs.EnvConfig, Env]:
    if "env" not in objects or callable(objects["env"]):  # a finished object takes no params
        admit_arguments({key: run.config.get(key) for key in ("env", "scoring")}, run.path, trust)
    config = envs.env_config({"env": _section(run, "env", objects)})
    if isinstance(config, Factory):
        config = _found(config, run, trust, objects)
    elif "env" in objects:
        config = custom_env.Config(suite="custom", factory=objects["env"])
    elif module := config.imports():
        admit_module("env.name", module, run.path, trust)
    config = config.resolved()
    return config, envs.build_env(config)


def reopen_scoring_task(
    run: Run,
    actor: Actor,
    trust: bool,
    objects: Mapping[str, Any] = {},
    params: Mapping[str, Any] = {},
    actions: Actions | None = None,
) -> Task:
    """The task that the run was scored on, with any of its params or its actions changed."""
    stored = {key: run.config[key] for key in Goal.model_fields if key in run.config}
    if "scoring" in stored:
        stored["scoring"] = _section(run, "scoring", objects)
    goal = validate(Goal, stored)
    config, env = reopen_env(run, trust, objects)
    check_suits(actor, env)
    if "env" not in objects or callable(objects["env"]):  # a finished object takes no params
        params = goal.scoring.params.updated(params)
    scoring = Scoring(actions=actions or goal.scoring.actions)
    env = scoring_env(config, env, params, key="params")
    return in_network_units(env, goal.model_copy(update={"scoring": scoring}))


def reopen_custom_learner(
    run: Run, trust: bool, objects: Mapping[str, Any] = {}
) -> tuple[Learner, Env | None]:
    admit_arguments({"learner": run.config.get("learner")}, run.path, trust)
    given = _section(run, "learner", objects)
    settings = {k: v for k, v in given.items() if k in custom_learner.Config.model_fields}
    config = _found(validate(custom_learner.Config, settings, "learner"), run, trust, objects)
    env = reopen_env(run, trust, objects)[1] if config.uses_env() else None
    config = config.pinned()
    return custom_learner.build(config, env, Split()), env


def reopen_trainer(
    run: Run, trust: bool, objects: Mapping[str, Any] = {}, policy: Path | None = None
) -> Trainer:
    admit_arguments({"learner": run.config.get("learner")}, run.path, trust)
    saved, given = read_trainer(policy or run.path), _section(run, "learner", objects)
    settings = {k: v for k, v in given.items() if k in trainer.Config.model_fields}
    config = _found(validate(trainer.Config, settings, "learner"), run, trust, objects).resolved()
    champion: Trainer = config.make(seed=saved.seed, hp=dict(saved.hp))
    champion.load(saved.folder)
    return champion


def _section(run: Run, key: str, objects: Mapping[str, Any]) -> dict[str, Any]:
    """As it is stored, with those of its arguments that only the caller of `train` has."""
    stored = section(run.config, key)
    if given := objects.get(f"{key}.params"):
        stored["params"] = Arguments.from_config(stored["params"]).updated(given)
    return stored


def _still_needed(params: Arguments, function: Callable[..., Any]) -> Arguments:
    """Without those that cannot be rebuilt, if the function has them bound or needs none."""
    parameters = inspect.signature(function).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    bound = getattr(function, "keywords", {})
    spare = [k for k in params.unrecorded() if k in bound or not (k in parameters or takes_any)]
    return params.only(params.keys() - spare)


def _found(recorded: _Factory, run: Run, trust: bool, objects: Mapping[str, Any]) -> _Factory:
    """The section with the object that is given for it, or else with its factory admitted."""
    if (made := objects.get(recorded.section)) is not None:
        _warn_if_changed(run, recorded.section, made)
        params = _still_needed(recorded.params, made) if callable(made) else Arguments()
        return recorded.model_validate(recorded.model_dump() | {"factory": made, "params": params})
    if recorded.is_object and recorded.module:  # a function that a module of the user's holds
        named = {"factory": recorded.factory.removeprefix(OBJECT), "source": None}
        recorded = recorded.model_copy(update=named)
    admit(recorded, run.path, trust)
    _warn_if_changed(run, recorded.section, recorded.function())
    return recorded


def _warn_if_changed(run: Run, name: str, made: Any) -> None:
    recorded = Code.of(run.manifest).sources.get(f"{name}.source")
    if str(run.config[name].get("factory")).startswith(OBJECT) and recorded != syntax.of_object(
        made
    ):
        logger.warning("This %s may compute something else than the one that was trained.", name)
