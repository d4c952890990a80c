"""Running an environment as training does, with a random policy, and saying what looks wrong."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from evosweep.core.axes import Split
from evosweep.core.env import MASK, Box, Env
from evosweep.core.learner import TASK, Metrics
from evosweep.core.trees import is_key
from evosweep.envs._contract import Trace, check_contract, discrete_faults, named_leaves
from evosweep.rl import kinds, rollout
from evosweep.rl.spaces import kind_of
from evosweep.rl.task import Task, in_network_units

LONGEST_EPISODE = 20_000
_FEWEST_STEPS = 256  # of each environment
_SIMULATOR_SECONDS = 10.0  # after which its play is cut short
_SECONDS_PER_LINE = 2.0
_ROUNDING = 1e-5


class Findings(NamedTuple):
    """What a check found.

    Attributes:
        faults: What breaks the protocol.
        doubts: What training accepts, but may not be meant.
        returns: Of each environment's first episode, if that ended.
        terminated: Whether those episodes reached an end of their own.
        metrics: The mean of each of the task's metrics over all episodes that ended.
        episodes: The number of those.
    """

    faults: list[str]
    doubts: list[str]
    returns: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    metrics: dict[str, float | None]
    episodes: int
    steps_per_second: float


class _Sizes(NamedTuple):
    members: int = 4
    envs: int = 16
    rollout_length: int = 32
    seconds: float = math.inf

    @property
    def batch(self) -> int:
        return self.members * self.envs


class _Streams(NamedTuple):
    """Arrays of shape `[environments, steps]`."""

    reward: np.ndarray
    terminated: np.ndarray
    done: np.ndarray
    finite_obs: np.ndarray


def check_env(env: Env, task: Task, show: Callable[[str], None]) -> Findings:
    """Raises `InputError` if the environment cannot be run at all. `show` is told of progress."""
    task = in_network_units(env) if task.seats > 1 else task  # one seat, among random teammates
    trace, sizes = check_contract(env), _sizes(task)
    if task.simulator:
        task.simulator.plan(sizes.batch, devices=1, parts=1)
    start_keys, keys = jax.random.split(jax.random.key(0), (2, sizes.members))
    starts = jax.jit(jax.vmap(lambda key: rollout.start_many(key, task, sizes.envs)))(start_keys)
    streams, extremes, totals, met, seconds = _play(keys, task, starts, sizes, show)
    means = {name: totals[TASK + name].merge().result().tolist() for name in task.metrics}

    ended = streams.done.any(1)
    first = streams.done.cumsum(1) - streams.done == 0  # the steps of the first episodes
    faults = [*met, *_observation_faults(env, extremes), *_reward_faults(streams)]
    doubts = [*_dtype_doubts(trace), *_start_doubts(starts, task), *_reward_doubts(streams, task)]
    doubts += [*_mask_doubts(env, trace), *_metric_doubts(means if ended.any() else {})]
    steps = first.shape[1]
    unended = f"{(~ended).sum()} of {ended.size} episodes had not ended after {steps:,} steps"
    if task.open_ended and (first.sum(1) >= task.max_steps).any():
        faults.append(
            f"An episode had not ended after {task.max_steps:,} steps, and no time limit is "
            f"declared. Say with env.max_steps how long one may last."
        )
    elif not ended.all() and steps < _longest(task):
        doubts.append(f"{unended}, when the check's time was up.")
    elif not ended.all():
        (doubts if ended.any() else faults).append(
            f"{unended}, and max_steps is {env.max_steps:,}. Every generation waits for whole "
            f"episodes, so set `terminated` or lower env.max_steps."
        )
    return Findings(
        faults,
        doubts,
        returns=np.where(first, streams.reward, 0).sum(1, dtype=float)[ended],
        lengths=first.sum(1)[ended],
        terminated=(first & streams.terminated).any(1)[ended],
        metrics=means,
        episodes=int(streams.done.sum()),
        steps_per_second=sizes.batch * sizes.rollout_length / seconds,
    )


def _sizes(task: Task) -> _Sizes:
    """A simulator that is slow to make or to step gets few instances and short rollouts."""
    if task.simulator is None:
        return _Sizes()
    found, usual = task.simulator.description, _Sizes(seconds=_SIMULATOR_SECONDS)
    steps = _FEWEST_STEPS if found.has_ended or not task.open_ended else task.max_steps
    seconds = usual.batch * (found.start_seconds + steps * found.step_seconds)
    if seconds < _SIMULATOR_SECONDS and not found.shares_state:
        return usual
    few = usual._replace(members=2, envs=2)
    steps_in_a_second = int(1 / max(few.batch * found.step_seconds, 1e-9))
    return few._replace(rollout_length=min(max(steps_in_a_second, 1), usual.rollout_length))


def _longest(task: Task) -> int:
    return task.max_steps if task.open_ended else LONGEST_EPISODE


def _play(
    keys: jax.Array,
    task: Task,
    episodes: rollout.Episode,
    sizes: _Sizes,
    show: Callable[[str], None],
) -> tuple[_Streams, dict[str, np.ndarray], Metrics, list[str], float]:
    """Collects until every environment has ended an episode: a scan, in two maps, in a jit.

    Returns:
        The steps, rows among which are each observed value's extremes, the task's metrics, the
        faults of discrete values, and a rollout's seconds.
    """
    act = rollout.random_policy(task)

    def collect(key: jax.Array, episodes: rollout.Episode) -> Any:
        key, next_key = jax.random.split(key)
        *played, metrics = rollout.collect(key, task, act, episodes, sizes.rollout_length, Split())
        return next_key, *played, {TASK + name: metrics[TASK + name] for name in task.metrics}

    collect_all = jax.jit(jax.vmap(collect)).lower(keys, episodes).compile()
    streams, extremes, totals, seconds, ended = [], [], [], [], np.zeros(sizes.batch, bool)
    faults: set[str] = set()
    began = shown = time.perf_counter()
    for length in itertools.count(sizes.rollout_length, sizes.rollout_length):
        started = time.perf_counter()
        keys, episodes, steps, metrics = jax.block_until_ready(collect_all(keys, episodes))
        seconds.append(time.perf_counter() - started)

        totals.append(metrics)
        steps = jax.tree.map(lambda x: np.asarray(x).reshape(sizes.batch, x.shape[2], -1), steps)
        flags = steps.reward[..., 0], steps.terminated[..., 0], steps.done[..., 0]
        streams.append(_Streams(*flags, np.isfinite(steps.next_obs).all(-1)))
        extremes.append(_extremes(task, np.concatenate([*steps.obs, *steps.next_obs])))
        faults.update(discrete_faults(task, steps.obs, steps.next_obs))
        ended |= streams[-1].done.any(1)
        now, is_enough = time.perf_counter(), length >= _FEWEST_STEPS and ended.all()
        if is_enough or length >= _longest(task) or now - began > sizes.seconds:
            break
        if now - shown > _SECONDS_PER_LINE:
            show(f"{length:,} steps each; {ended.sum()} of {ended.size} have ended an episode")
            shown = now
    joined = _joined(streams, axis=1), _joined(extremes, axis=0), _joined(totals, axis=0)
    return *joined, sorted(faults), float(np.median(seconds))


def _extremes(env: Env, rows: np.ndarray) -> dict[str, np.ndarray]:
    parts = kind_of(env.observation_space).split_features(rows)
    return {name: np.stack([values.min(0), values.max(0)]) for name, values in parts.items()}


def _joined(trees: Sequence[Any], axis: int) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis), *trees)


def _observation_faults(env: Env, extremes: dict[str, np.ndarray]) -> Iterator[str]:
    for name, kind in kind_of(env.observation_space).arrays("obs").items():
        if isinstance(kind.space, Box):
            yield from _box_faults(name, kind.space, extremes[name].min(0), extremes[name].max(0))


def _box_faults(name: str, space: Box, lowest: np.ndarray, highest: np.ndarray) -> Iterator[str]:
    def entry(index: Any) -> str:
        return name + (
            str([*map(int, np.unravel_index(index, space.shape))]) if space.shape else ""
        )

    finite = np.isfinite(lowest) & np.isfinite(highest)
    if not finite.all():
        yield (
            f"{entry(finite.argmin())} was NaN or infinite. Look for a division by 0, or a root or "
            f"logarithm of a negative number. JAX_DEBUG_NANS=1 shows the line."
        )
    # Widened in float64, because a bound may be the largest float32.
    low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
    below = lowest < low - _ROUNDING * (1 + np.abs(low))
    outside = finite & (below | (highest > high + _ROUNDING * (1 + np.abs(high))))
    if outside.any():
        index, others = outside.argmax(), outside.sum() - 1
        yield (
            f"{entry(index)} reached {(lowest if below[index] else highest)[index]:.6g}, outside "
            f"its space, which goes from {low[index]:g} to {high[index]:g}."
            + (f" So did {others} more of its entries." if others else "")
        )


def _reward_faults(streams: _Streams) -> Iterator[str]:
    # Training gives a step with a broken observation a reward of NaN too.
    if (np.isnan(streams.reward) & streams.finite_obs).any():
        yield "A reward was NaN or infinite. JAX_DEBUG_NANS=1 shows the line."


def _reward_doubts(streams: _Streams, task: Task) -> Iterator[str]:
    if not (streams.reward.any() or task.terms):
        advice = " reward.<metric>=<weight> adds a metric to it." if task.metrics else ""
        yield f"Every reward was 0, so a random policy finds nothing to learn from.{advice}"


def _metric_doubts(means: Mapping[str, float | None]) -> Iterator[str]:
    for name, mean in means.items():
        if mean is None:
            yield f"The metric {name} was NaN or infinite in every episode."


def _mask_doubts(env: Env, trace: Trace) -> Iterator[str]:
    columns = kinds.mask_columns(kind_of(env.observation_space), kind_of(env.action_space))
    if columns is None and isinstance(trace.obs, Mapping) and MASK in trace.obs:
        yield (
            f"obs.{MASK} masks nothing. For that, observation_space must declare it, and the "
            f"actions must be discrete."
        )


def _dtype_doubts(trace: Trace) -> Iterator[str]:
    before = named_leaves("state", trace.state) | named_leaves("obs", trace.obs)
    after = named_leaves("state", trace.next_state) | named_leaves("obs", trace.step.obs)
    for name, leaf in before.items():
        if after.get(name, leaf).dtype != leaf.dtype:
            yield (
                f"{name} has dtype {leaf.dtype} after reset and {after[name].dtype} after step. "
                f"Training converts it, but a plain jax.lax.scan would refuse."
            )


def _start_doubts(starts: rollout.Episode, task: Task) -> Iterator[str]:
    """Keys that a state keeps for later do not count, since they always differ."""
    if task.simulator:  # whose state cannot be seen
        return
    leaves = [
        np.asarray(leaf) for leaf in jax.tree.leaves((starts.state, starts.obs)) if not is_key(leaf)
    ]
    if all((leaf == leaf[0, 0]).all() for leaf in leaves):
        yield (
            f"All {starts.length.size} start states were identical. If they should differ, draw "
            f"them from reset's key: numpy.random and random run only once, while JAX traces."
        )
