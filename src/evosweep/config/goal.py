"""Resolving the keys that name the task's metrics: `fitness`, `metrics`, `reward` and `scoring`."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from evosweep.config.schema import Config
from evosweep.core.arguments import Arguments
from evosweep.core.errors import InputError
from evosweep.core.goal import TASK_WEIGHT, WEIGHT, Goal, as_key
from evosweep.core.settings import Hyperparameter
from evosweep.core.validation import section
from evosweep.envs import build_env
from evosweep.envs._task import build_task, with_params
from evosweep.learners import custom, trainer

_BY_HYPERPARAMETER = ("space", "anneal")


def with_flat_weights(composed: Mapping[str, Any], learners_own: Collection[str]) -> dict[str, Any]:
    """The config in which a weight has one name, such as `reward.progress`, like a hyperparameter.

    An entry of null is dropped from these sections, so that an override can undo a preset.
    """
    flat = dict(composed)
    for key in ("metrics", "reward"):
        flat[key] = _by_key(key, _entries(composed, key))
    flat["anneal"] = _entries(composed, "anneal")
    for key in _BY_HYPERPARAMETER:
        entries = flat.get(key)
        if isinstance(entries, Mapping) and "reward" in entries and "reward" not in learners_own:
            weights = _by_key(f"{key}.reward", _entries(entries, "reward", f"{key}."))
            flat[key] = {name: x for name, x in entries.items() if name != "reward"}
            flat[key] |= {WEIGHT + name: x for name, x in weights.items()}
    return flat


def weights(composed: Mapping[str, Any]) -> dict[str, Hyperparameter]:
    """The training reward's hyperparameters: those that are fixed, searched or replayed."""
    replayed = composed["scheduler"].get("schedule")
    sections = [x for x in (composed.get("space"), replayed) if isinstance(x, Mapping)]
    names = {WEIGHT + name for name in composed["reward"]}
    names |= {name for entries in sections for name in entries if str(name).startswith(WEIGHT)}
    return {name: Hyperparameter(float(name == TASK_WEIGHT), -math.inf) for name in sorted(names)}


def checked(config: Config, weight_names: Collection[str]) -> Config:
    """Checks the goal against the environment, and records it in one spelling."""
    if weight_names and not config.learner.learns_from_rewards():
        raise InputError(
            f"{min(weight_names)}: learner={config.learner.name} takes no gradients of a training "
            f"reward, so a weight would change nothing."
        )
    asked = [key for key in Goal.model_fields if getattr(config, key) != getattr(Goal(), key)]
    if not (asked or weight_names):
        return config
    if isinstance(config.learner, custom.Config | trainer.Config):
        raise InputError(f"{asked[0]}: a learner of your own is scored by its own `score`.")
    task = build_task(config.env, build_env(config.env), config, weight_names)
    scoring = config.scoring
    if scoring.params:
        params = dict(with_params(config.env, scoring.params, "scoring.params"))["params"]
        params = Arguments.from_config(params).only(scoring.params)
        scoring = scoring.model_copy(update={"params": params})
    metrics = {name: how for name, how in config.metrics.items() if how != "sum"}
    return config.model_copy(
        update={"fitness": task.fitness, "metrics": metrics, "scoring": scoring}
    )


def _entries(config: Mapping[str, Any], key: str, prefix: str = "") -> dict[str, Any]:
    given = {} if config.get(key) is None else section({prefix + key: config[key]}, prefix + key)
    return {name: value for name, value in given.items() if value is not None}


def _by_key(key: str, entries: Mapping[str, Any]) -> dict[str, Any]:
    spelled = {as_key(str(name)): value for name, value in entries.items()}
    if len(spelled) < len(entries):
        raise InputError(f"{key}: two of {', '.join(map(str, entries))} name the same metric.")
    return spelled
