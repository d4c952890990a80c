"""The user's own learner, which `learner.factory` makes from `learner.params`."""

import dataclasses
import inspect
import json
import math
import numbers
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters.partial_eval import dce_jaxpr
from pydantic import PrivateAttr

from evosweep.core.axes import Split
from evosweep.core.env import Env
from evosweep.core.errors import InputError
from evosweep.core.goal import WEIGHT, Goal
from evosweep.core.learner import (
    ENV_STEPS,
    Episodes,
    HyperValues,
    Learner,
    Metric,
    Metrics,
    Parameters,
    State,
    Sum,
    policies,
)
from evosweep.core.nested import flatten, unflatten
from evosweep.core.scores import as_episodes
from evosweep.core.settings import Hyperparameter
from evosweep.core.variation import LEVEL, PARAMETER
from evosweep.learners import LearnerConfig
from evosweep.plugins.factory import Factory
from evosweep.rl.frames import framed

_GROUPS = [x.removesuffix(".") for x in (WEIGHT, PARAMETER, LEVEL)]  # that the engine has itself
_KEPT_IN_STATE = (
    "A copy of that state would go on with its parent's values. Make the optimizer inside step, as "
    "in optax.adam(hp['lr']).update(gradients, optimizer_state), and keep only arrays in the state."
)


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

    def of_member(hp: HyperValues) -> Learner:
        """Where members train on tasks of their own, the factory is given each one's."""
        if env is None or not any(name.startswith((PARAMETER, LEVEL)) for name in hp):
            return learner
        with jax.ensure_compile_time_eval():  # so that its arrays are no tracers, as at first
            return _made(config, framed(env).for_member(hp))

    def init(key: jax.Array, hp: HyperValues) -> State:
        return of_member(hp).init(key, hp)

    def step(key: jax.Array, state: State, hp: HyperValues) -> tuple[State, Metrics]:
        state, metrics = of_member(hp).step(key, state, hp)
        if ENV_STEPS in metrics and not isinstance(metrics[ENV_STEPS], Sum):
            metrics = {**metrics, ENV_STEPS: Sum(metrics[ENV_STEPS])}  # other numbers are averaged
        return state, metrics

    return dataclasses.replace(learner, init=init, step=step)


def scored_for(goal: Goal, learner: Learner) -> Learner:
    """The learner whose `score` gives the run's fitness. A name that it lacks is refused."""

    def score(key: jax.Array, parameters: Parameters, episodes: int) -> Episodes:
        return as_episodes(learner.score(key, parameters, episodes), goal)

    key, _ = _abstract_key_and_hp(learner)
    jax.eval_shape(lambda key, policy: score(key, policy, 3), key, abstract_policy(learner))
    return dataclasses.replace(learner, score=score)


def check_used(learner: Learner, varied: Collection[str], changing: Collection[str]) -> None:
    """Refuses a hyperparameter that the record would show, although training does not use it.

    Args:
        varied: Those that differ between members or generations.
        changing: Those of them that may change for a state once `init` has made it.
    """
    in_init, in_step = _reaching_policy(learner) if varied else (set(), set())
    for name in sorted(set(varied) & learner.hyperparameters.keys() - in_step):
        if name not in in_init:
            raise InputError(
                f"learner.factory: {name} has no effect, since the policy does not depend on it. "
                f"Use hp['{name}'] in step, or do not vary it."
            )
        if name in changing:
            raise InputError(
                f"learner.factory: only init uses {name}, so a new value would have no effect. "
                f"Read hp['{name}'] in every step, and keep it out of the state. If it only "
                f"decides how a member starts, use scheduler=random."
            )


def _reaching_policy(learner: Learner) -> tuple[set[str], set[str]]:
    """The hyperparameters on which a trained policy depends: through `init`, and through `step`."""

    def trained(hps: tuple[HyperValues, HyperValues], key: jax.Array) -> Any:
        def step(state: State, _: None) -> tuple[State, None]:
            stepped, _ = learner.step(key, learner.inherit(state, state), hps[1])
            return jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), stepped, state), None

        state = jax.tree.map(jnp.asarray, learner.init(key, hps[0]))
        # In a loop, JAX follows a value through any number of steps.
        return policies(learner, jax.lax.scan(step, state, length=2)[0])

    key, hp = _abstract_key_and_hp(learner)
    program = jax.make_jaxpr(trained)((hp, hp), key).jaxpr
    _, is_used = dce_jaxpr(program, [True] * len(program.outvars))
    in_init, in_step = jax.tree.unflatten(jax.tree.structure((hp, hp)), is_used[: 2 * len(hp)])
    return {name for name in hp if in_init[name]}, {name for name in hp if in_step[name]}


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
    if learner.init_pool or learner.learn or learner.hand_over or learner.store:
        raise InputError(
            "learner.factory: only evosweep's own learners can have an init_pool or learn, or "
            "anything else that takes a pool."
        )
    try:
        json.dumps(dict(learner.description), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"learner.factory: the description is not JSON: {error}.") from None
    if not isinstance(learner.hyperparameters, Mapping):
        raise InputError("learner.factory: hyperparameters must map names to default values.")
    return _with_dotted_names(learner)


def _with_dotted_names(learner: Learner) -> Learner:
    """The engine knows `optimizer.lr`, and the learner gets it as `hp["optimizer"]["lr"]`."""
    defaults = dotted_defaults(learner.hyperparameters)
    if defaults.keys() == learner.hyperparameters.keys():
        return learner

    def nested(hp: HyperValues) -> dict[str, Any]:
        return unflatten({name: hp[name] for name in defaults})

    return dataclasses.replace(
        learner,
        hyperparameters=defaults,
        init=lambda key, hp: learner.init(key, nested(hp)),
        step=lambda key, state, hp: learner.step(key, state, nested(hp)),
    )


def dotted_defaults(defaults: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Checks the names. One is fixed as `learner.<name>`, beside the section's own keys."""
    flat: dict[str, Any] = {}
    for name, value in defaults.items():
        is_group = isinstance(value, Mapping) and bool(value)
        taken = [*Config.model_fields, "default_space", *(_GROUPS if is_group else ())]
        if not str(name).isidentifier() or (name in taken and not prefix):
            raise InputError(
                f"learner.factory: {name!r} cannot name a hyperparameter. Use a Python name other "
                f"than {', '.join(taken)}."
            )
        key = f"{prefix}{name}"
        flat |= dotted_defaults(value, f"{key}.") if is_group else {key: value}
    return flat


def _defaults(learner: Learner) -> dict[str, float]:
    for name, value in learner.hyperparameters.items():
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise InputError(
                f"learner.factory: the default of {name} must be a finite number, not {value!r}."
            )
    return {name: float(value) for name, value in learner.hyperparameters.items()}


def _check_protocol(learner: Learner) -> None:
    """Traces each function once, so that a mistake shows before the run's folder is made."""
    key, hp = _abstract_key_and_hp(learner)
    state = jax.eval_shape(lambda key, hp: _only_arrays(learner.init(key, hp)), key, hp)
    program, result = jax.make_jaxpr(learner.step, return_shape=True)(key, state, hp)
    if any(isinstance(constant, jax.core.Tracer) for constant in program.consts):
        raise InputError(
            f"learner.factory: step uses a value that init has kept outside the state's arrays, as "
            f"in a TrainState's optax.adam(hp['lr']). {_KEPT_IN_STATE}"
        )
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
    arrays = flatten(returns).values() if isinstance(returns, Mapping) else [returns]
    if {getattr(x, "shape", None) for x in arrays} != {(3,)}:
        raise InputError(
            "learner.factory: score must return an array with a number per episode, or a "
            "dictionary of such arrays."
        )


def _only_arrays(state: State) -> State:
    for path, leaf in jax.tree.leaves_with_path(state):
        if callable(leaf):
            raise InputError(
                f"learner.factory: init has put a function in state{jax.tree_util.keystr(path)}, "
                f"as optax.adam(hp['lr']) is a pair of them. {_KEPT_IN_STATE}"
            )
    return state


def _abstract_key_and_hp(learner: Learner) -> tuple[Any, Any]:
    hp = dict.fromkeys(learner.hyperparameters, jax.ShapeDtypeStruct((), jnp.float32))
    return jax.eval_shape(jax.random.key, 0), hp
