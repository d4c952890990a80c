"""The user's own learner, which `learner.factory` makes from `learner.params`."""

import dataclasses
import inspect
import json
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from pydantic import PrivateAttr

from evosweep.core.axes import Split
from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.core.learner import Episodes, HyperValues, Learner, Parameters, State
from evosweep.core.metrics import ENV_STEPS, Metric, Metrics, Sum
from evosweep.core.settings import Hyperparameter
from evosweep.learners import LearnerConfig
from evosweep.plugins.factory import Factory


class Config(Factory, LearnerConfig):
    section = "learner"
    supplied = ("env",)

    _defaults: dict[str, float] = PrivateAttr()

    def uses_env(self) -> bool:
        return "env" in inspect.signature(self.function()).parameters

    def resolved(self, env: Callable[[], Env]) -> "Config":
        """Calls the factory, since only its learner knows what can be searched."""
        pinned = self.pinned()
        pinned._defaults = _defaults(_made(pinned, env() if self.uses_env() else None))
        return pinned

    def hyperparameters(self) -> dict[str, Hyperparameter]:
        return {name: Hyperparameter(x, minimum=-math.inf) for name, x in self._defaults.items()}


def build(config: Config, env: Env | None, split: Split) -> Learner:
    learner = _made(config, env)
    _check_protocol(learner)

    def step(key: jax.Array, state: State, hp: HyperValues) -> tuple[State, Metrics]:
        state, metrics = learner.step(key, state, hp)
        if ENV_STEPS in metrics and not isinstance(metrics[ENV_STEPS], Sum):
            metrics = {**metrics, ENV_STEPS: Sum(metrics[ENV_STEPS])}  # other numbers are averaged
        return state, metrics

    return dataclasses.replace(learner, step=step)


def abstract_policy(learner: Learner) -> Parameters:
    """The shapes and dtypes of what the learner's `policy` gives."""
    return jax.eval_shape(
        lambda key, hp: learner.policy(jax.tree.map(jnp.asarray, learner.init(key, hp))),
        *_abstract_key_and_hp(learner),
    )


def _made(config: Config, env: Env | None) -> Learner:
    learner = config.make(env=env)
    if not isinstance(learner, Learner):
        raise InputError(
            f"learner.factory: {config.factory} returned {type(learner).__name__}. It must return "
            f"an evosweep.Learner. For an evosweep.Trainer, give the class itself."
        )
    if learner.init_pool or learner.learn:
        raise InputError(
            "learner.factory: only evosweep's own learners can have an init_pool or learn."
        )
    try:
        json.dumps(dict(learner.description), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"learner.factory: the description is not JSON: {error}.") from None
    return learner


def check_name(name: Any) -> None:
    """A hyperparameter is fixed as `learner.<name>`, beside the section's own keys."""
    taken = (*Config.model_fields, "default_space")
    if not str(name).isidentifier() or name in taken:
        raise InputError(
            f"learner.factory: {name!r} cannot name a hyperparameter. Use a Python name other "
            f"than {', '.join(taken)}."
        )


def _defaults(learner: Learner) -> dict[str, float]:
    if not isinstance(learner.hyperparameters, Mapping):
        raise InputError("learner.factory: hyperparameters must map names to default values.")
    for name, value in learner.hyperparameters.items():
        check_name(name)
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise InputError(
                f"learner.factory: the default of {name} must be a finite number, not {value!r}."
            )
    return {name: float(value) for name, value in learner.hyperparameters.items()}


def _check_protocol(learner: Learner) -> None:
    """Traces each function once, so that a mistake shows before the run's folder is made."""
    key, hp = _abstract_key_and_hp(learner)
    state = jax.eval_shape(learner.init, key, hp)
    result = jax.eval_shape(learner.step, key, state, hp)
    if not (type(result) is tuple and len(result) == 2 and isinstance(result[1], Mapping)):
        raise InputError("learner.factory: step must return the state and a dictionary of metrics.")
    if jax.tree.map(jnp.shape, result[0]) != jax.tree.map(jnp.shape, state):
        raise InputError("learner.factory: step must keep the structure and shapes of the state.")
    for name, value in result[1].items():
        if not isinstance(name, str) or not isinstance(value, jax.ShapeDtypeStruct | Metric):
            raise InputError(
                f"learner.factory: step's metric {name!r} must be a number or an array, under a "
                f"name that is text."
            )
    parameters = abstract_policy(learner)
    scores = jax.eval_shape(lambda key, policy: learner.score(key, policy, 3), key, parameters)
    returns = scores.returns if isinstance(scores, Episodes) else scores
    if getattr(returns, "shape", None) != (3,):
        raise InputError("learner.factory: score must return an array with a number per episode.")


def _abstract_key_and_hp(learner: Learner) -> tuple[Any, Any]:
    hp = dict.fromkeys(learner.hyperparameters, jax.ShapeDtypeStruct((), jnp.float32))
    return jax.eval_shape(jax.random.key, 0), hp
