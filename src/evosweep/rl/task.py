"""A task: an environment as the learners take it, with what the run wants of it.

A network sees one float32 array, and gives a discrete action or a flat vector in [-1, 1].
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.constraints import Constraints
from evosweep.core.env import Box, Env
from evosweep.core.errors import InputError
from evosweep.core.goal import TASK_WEIGHT, WEIGHT, Goal, Reduction
from evosweep.core.learner import Episodes, HyperValues
from evosweep.core.metrics import RETURN, find_metric
from evosweep.core.nested import flatten
from evosweep.core.ranking import signed_fitness
from evosweep.core.step import Step
from evosweep.core.trees import all_finite, widened
from evosweep.rl.frames import REPEATS, FramedEnv, fields_of, framed
from evosweep.rl.spaces import kind_of, random_action
from evosweep.rl.variation import Variation

Values = Mapping[str, jax.Array]
"""A number for each of the task's metrics."""

_ONLY_THE_RETURN = Goal()
_OWN_STEPS = f"{REPEATS}/count"
_FOLDS: dict[Reduction, Callable[[jax.Array, jax.Array], jax.Array]] = {
    "sum": jnp.add,
    "mean": jnp.add,
    "max": jnp.maximum,
    "last": lambda _, latest: latest,
}


@dataclass(frozen=True, kw_only=True)
class Task(FramedEnv):
    """Its observations and actions are a network's, and its info is flat and in float32.

    Attributes:
        metrics: For each name in the info, how its steps make its value for an episode.
        fitness: `return` or one of those names, with a `-` before it if less is better.
        constraints: The run's, which an evolver's candidates are held to as well.
        sampled: Whether the episodes that give a fitness are played with sampled actions.
        terms: The metrics in the training reward, by the hyperparameter that weighs each.
        scored_on: The task that members are scored on, if it is not this one.
        dtypes: For each array of an observation, a small one that holds its features exactly.
    """

    metrics: Mapping[str, Reduction] = field(default_factory=dict)
    fitness: str = RETURN
    constraints: Constraints = field(default_factory=dict)
    sampled: bool = False
    terms: Mapping[str, str] = field(default_factory=dict)
    scored_on: "Task | None" = None
    dtypes: tuple[np.dtype, ...] = ()

    def from_simulator(
        self, key: jax.Array, position: Any, frame: Any, where: jax.Array
    ) -> tuple[Any, jax.Array]:
        """What `reset` gives, for an episode that the simulator has begun if `where`."""
        opening = self.opening
        state, obs = opening(key, position, where) if opening else self.stack.begin(position, frame)
        return state, self.by_seat(self.stack.kind.features)(obs)

    def no_steps(self) -> Values:
        """The metrics so far of an episode that has just begun."""
        first = {name: -jnp.inf if how == "max" else 0 for name, how in self._folded.items()}
        return {name: jnp.float32(value) for name, value in first.items()}

    def with_step(self, so_far: Values, info: Values) -> Values:
        return {
            name: _FOLDS[how](so_far[name], info.get(f"{REPEATS}/{how}/{name}", info[name]))
            for name, how in self._folded.items()
        }

    def per_episode(self, so_far: Values, length: jax.Array) -> Values:
        steps = so_far.get(_OWN_STEPS, length)
        metrics = {name: x for name, x in so_far.items() if name != _OWN_STEPS}
        return {k: x / steps if self.metrics[k] == "mean" else x for k, x in metrics.items()}

    @property
    def _folded(self) -> Mapping[str, Reduction]:
        """A metric is one of the environment's own steps, however many of them an action takes."""
        is_counted = self.action_repeat > 1 and self.metrics
        return {**self.metrics, _OWN_STEPS: "sum"} if is_counted else self.metrics

    def scored(self, total_reward: jax.Array, length: jax.Array, so_far: Values) -> Episodes:
        """A whole episode. If it diverged, it has no fitness, whatever the metric says."""
        metrics = self.per_episode(so_far, length)
        unfinished = length >= self.max_steps if self.open_ended else None
        if self.fitness == RETURN:
            return Episodes(total_reward, length, metrics, None, unfinished)
        fitness = signed_fitness(self.fitness, {**metrics, RETURN: total_reward}, total_reward)
        return Episodes(total_reward, length, metrics, fitness, unfinished)

    def terms_in(self, info: Values) -> jax.Array | None:
        return jnp.stack([info[name] for name in self.terms.values()]) if self.terms else None

    def weights(self, hp: HyperValues) -> jax.Array:
        """That of the task's own reward, and then those of the terms."""
        return jnp.array([hp.get(TASK_WEIGHT, 1), *(hp[name] for name in self.terms)], jnp.float32)

    def training_reward(
        self, reward: jax.Array, terms: jax.Array | None, hp: HyperValues
    ) -> jax.Array:
        """w₀·r + Σ wᵢ·termᵢ, for one step or a batch."""
        weights = self.weights(hp)
        reward = weights[0] * reward if TASK_WEIGHT in hp else reward
        return reward if terms is None else reward + (weights[1:] * terms).sum(-1)


def in_network_units(env: Env, goal: Goal = _ONLY_THE_RETURN, weights: Iterable[str] = ()) -> Task:
    """The environment with a network's observations and actions. Its spaces stay its own.

    A step that takes or gives a value that is not finite ends the episode with a reward of NaN.
    Otherwise a broken simulation could score well, since no comparison with NaN ends an episode.

    Args:
        weights: The names of the training reward's hyperparameters.

    Raises:
        InputError: The goal or a weight names a metric that the environment does not give.
    """
    observations, actions = kind_of(env.observation_space), kind_of(env.action_space)
    key, whole = jax.eval_shape(jax.random.key, 0), framed(env)
    features, to_env = whole.by_seat(observations.features), whole.by_seat(actions.to_env)
    before, after, info, obs = jax.eval_shape(lambda key: _first_step(key, env), key)
    info = {name: x for name, x in info.items() if not name.startswith(f"{REPEATS}/")}
    terms = _terms(sorted(weights), info)

    def settled(state: Any) -> Any:
        return widened(state, before, after)

    def reset(key: jax.Array, *variation: Variation) -> tuple[Any, jax.Array]:
        state, obs = env.reset(key, *variation)
        return settled(state), features(obs)

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Step]:
        state, result = env.step(key, state, to_env(action))
        obs, info = features(result.obs), _flat_info(result)
        reward = whole.by_seat(lambda x: jnp.asarray(x, jnp.float32).reshape(()))(result.reward)
        terminated = jnp.asarray(result.terminated, bool).reshape(())
        truncated = jnp.asarray(result.truncated, bool).reshape(())
        finite = all_finite((obs, reward, action, [info[name] for name in terms.values()]))
        reward = jnp.where(finite, reward, jnp.nan)
        return settled(state), Step(obs, reward, terminated | ~finite, truncated, info)

    chosen = {find_metric(k, info, f"metrics.{k}"): how for k, how in goal.metrics.items()}
    return Task(
        **fields_of(replace(framed(env), reset=reset, step=step), FramedEnv),
        metrics={name: chosen.get(name, "sum") for name in info},
        fitness=goal.fitness_among(info),
        constraints=goal.constraints,
        sampled=goal.scoring.actions == "sampled",
        terms=terms,
        dtypes=_exact_dtypes(framed(env), *obs),
    )


def _terms(weights: list[str], info: Mapping[str, Any]) -> dict[str, str]:
    if TASK_WEIGHT in weights and "task" in info:
        raise InputError(
            f"{TASK_WEIGHT}: this could weigh the task's own reward, or its metric 'task'. Rename "
            f"the metric."
        )
    return {
        weight: find_metric(weight.removeprefix(WEIGHT), info, weight, "task")
        for weight in weights
        if weight != TASK_WEIGHT
    }


def _first_step(key: jax.Array, env: Env) -> tuple[Any, Any, dict[str, jax.Array], Any]:
    state, obs = env.reset(key)
    keys = key if framed(env).seats == 1 else jax.random.split(key, framed(env).seats)
    action = framed(env).by_seat(lambda key: random_action(key, env.action_space))(keys)
    following, result = env.step(key, state, action)
    arrays = (kind_of(env.observation_space).flatten("obs", x) for x in (obs, result.obs))
    both = [{name: jnp.asarray(x) for name, x in each.items()} for each in arrays]
    return state, following, _flat_info(result), both


def _exact_dtypes(
    env: FramedEnv, first: Mapping[str, Any], second: Mapping[str, Any]
) -> tuple[np.dtype, ...]:
    """A space's word is not enough, since a wrapper that scales pixels may leave it as it was.

    Args:
        first, second: The shapes and dtypes of the observations from `reset` and `step`.
    """
    arrays = env.stack.frame.arrays("obs")
    given = {name: jnp.result_type(first[name], second[name]) for name in arrays}
    if env.simulator and not env.game:  # whose values all come as float32
        given = dict(zip(arrays, env.simulator.observed_dtypes(), strict=True))

    def exact(name: str) -> np.dtype:
        if not isinstance(arrays[name].space, Box):  # one-hot, or bits
            return np.dtype(bool)
        return np.dtype(given[name] if given[name].itemsize < 4 else np.float32)

    return tuple(map(exact, arrays))


def _flat_info(result: Step) -> dict[str, jax.Array]:
    flat = flatten(result.info, "/")
    return {name: jnp.asarray(value, jnp.float32).reshape(()) for name, value in flat.items()}
