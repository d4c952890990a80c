"""Stacking the latest observations and repeating actions, for an environment of any suite.

A *frame* is one observation of the environment itself.
"""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.env import MASK, Box, Discrete, Env, MultiBinary, MultiDiscrete, Space
from evosweep.core.game import OPPONENTS, Game
from evosweep.core.learner import HyperValues
from evosweep.core.nested import flatten
from evosweep.core.step import Step
from evosweep.core.trees import select, widened
from evosweep.rl.images import Images
from evosweep.rl.kinds import Kind
from evosweep.rl.spaces import kind_of
from evosweep.rl.variation import Variation

if TYPE_CHECKING:
    from evosweep.simulators.simulator import Simulator

REPEATS = "_repeats"
"""In a repeated action's info: the `count` of its steps, and each metric's `last` and `max`."""


class Stacked(NamedTuple):
    """The state of an environment under a stack."""

    inner: Any
    frames: list[jax.Array]  # for each array of an observation, the oldest first


class Repeated(NamedTuple):
    """The state of a JAX environment whose actions are repeated."""

    inner: Any
    steps: jax.Array  # its own, in this episode


@dataclass(frozen=True)
class FrameStack:
    """An observation of the latest `size` frames, which an episode's first one fills.

    Each array gets a leading axis, with the oldest frame first. The action mask gets none, since
    only the newest counts. A stack of one is the frame as it is.
    """

    frame_space: Space
    size: int = 1

    @cached_property
    def frame(self) -> Kind:
        return kind_of(self.frame_space)

    @cached_property
    def space(self) -> Space:
        """That of the whole stack."""
        if self.size == 1:
            return self.frame_space
        spaces = (kind.space for kind in self.frame.arrays("obs").values())
        each = zip(spaces, self._are_stacked, strict=True)
        stacked: Space = self.frame.unflatten(_stacked(x, self.size) if y else x for x, y in each)
        return stacked

    @cached_property
    def kind(self) -> Kind:
        return kind_of(self.space)

    @cached_property
    def _are_stacked(self) -> list[bool]:
        return [name.split(".")[1:2] != [MASK] for name in self.frame.arrays("obs")]

    # In a network's units. A frame's features are flat here, and any leading axes are a batch.

    def join(self, frames: jax.Array) -> jax.Array:
        """A stack's features, from `[..., size, frame.feature_size]` with the oldest first."""
        batch = frames.shape[:-2]
        parts = jnp.split(frames, np.cumsum(self._widths)[:-1], axis=-1)
        flat = [
            part.reshape(*batch, self.size * part.shape[-1]) if is_stacked else part[..., -1, :]
            for part, is_stacked in zip(parts, self._are_stacked, strict=True)
        ]
        return jnp.concatenate(flat, -1).reshape(*batch, *self.kind.feature_shape)

    def split(self, features: jax.Array) -> jax.Array:
        """The inverse of `join`, but that every frame has the newest one's action mask."""
        batch = features.shape[: features.ndim - len(self.kind.feature_shape)]
        counts = np.where(self._are_stacked, self.size, 1)
        flat = features.reshape(*batch, self.kind.feature_size)
        parts = jnp.split(flat, np.cumsum(counts * self._widths)[:-1], axis=-1)
        frames = [
            jnp.broadcast_to(part.reshape(*batch, count, width), (*batch, self.size, width))
            for part, count, width in zip(parts, counts, self._widths, strict=True)
        ]
        return jnp.concatenate(frames, -1)

    def newest(self, features: jax.Array) -> jax.Array:
        return self.split(features)[..., -1, :]

    @cached_property
    def _widths(self) -> list[int]:
        return [kind.feature_size for kind in self.frame.arrays("obs").values()]

    # In the environment's units

    def begin(self, state: Any, frame: Any) -> tuple[Any, Any]:
        """The state and the observation at an episode's start, from those without the stack."""
        if self.size == 1:
            return state, frame
        frames = [jnp.stack([array] * self.size) for array in self._arrays(frame)]
        return Stacked(state, frames), self._observation(frames)

    def push(self, frames: list[jax.Array], state: Any, frame: Any) -> tuple[Stacked, Any]:
        """Likewise after a step."""
        each = zip(frames, self._arrays(frame), strict=True)
        frames = [jnp.concatenate([earlier[1:], new[None]]) for earlier, new in each]
        return Stacked(state, frames), self._observation(frames)

    def _arrays(self, frame: Any) -> list[jax.Array]:
        given, kinds = self.frame.flatten("obs", frame), self.frame.arrays("obs")
        return [jnp.asarray(given[name]).reshape(kind.shape) for name, kind in kinds.items()]

    def _observation(self, frames: list[jax.Array]) -> Any:
        each = zip(frames, self._are_stacked, strict=True)
        return self.frame.unflatten(x if is_stacked else x[-1] for x, is_stacked in each)


def _stacked(space: Any, size: int) -> Space:
    shape = (size, *space.shape)
    if isinstance(space, Box):
        low, high = space.exact_bounds
        return Box(low, high, shape, space.dtype)
    if isinstance(space, MultiBinary):
        return MultiBinary(shape)
    counts = space.n if isinstance(space, Discrete) else space.nvec
    return MultiDiscrete(np.broadcast_to(counts, shape), space.start)


@dataclass(frozen=True, kw_only=True)
class FramedEnv(Env):
    """An environment, and how its steps and observations are made of those of the original.

    Attributes:
        frame_space: That of one frame, under a stack.
        images: Those in one frame.
        simulator: What takes its steps, if that is not JAX.
        variation: Of its own parameters. Where there is one, `reset` may be given another.
        game: That of which it is a view.
        seats: Above 1, observations, actions and rewards have a leading axis of so many.
        against: `(lineup, seat=None) -> itself`, with other opponents.
        opening: For a simulator's game, `(key, position, where) -> state, obs`: the rest of
            `reset`, once the simulator has begun an episode. Nobody moves unless `where`.
    """

    frame_stack: int = 1
    frame_space: Space | None = None
    action_repeat: int = 1
    images: Images = field(default_factory=dict)
    simulator: "Simulator | None" = None
    variation: Variation | None = None
    game: Game | None = None
    seats: int = 1
    against: Callable[..., Any] | None = None
    opening: Callable[..., Any] | None = None

    def for_member(self, hp: HyperValues) -> Self:
        """As a member with these values trains in it. Episodes under way go on as they began."""
        if self.against and OPPONENTS in hp:
            return cast(Self, self.against(hp[OPPONENTS]))
        if self.variation is None:
            return self
        own, reset = dataclasses.replace(self.variation, hp=hp), cast(Any, self.reset)
        return dataclasses.replace(self, variation=own, reset=lambda key: reset(key, own))

    def by_seat(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function if self.seats == 1 else jax.vmap(function)

    def parameters(self, key: jax.Array) -> dict[str, jax.Array]:
        """Those that vary, in the episode that is reset with this key."""
        return self.variation.draw(key) if self.variation else {}

    @cached_property
    def stack(self) -> FrameStack:
        return FrameStack(self.frame_space or self.observation_space, self.frame_stack)


def framed(env: Env) -> FramedEnv:
    return env if isinstance(env, FramedEnv) else FramedEnv(**fields_of(env, Env))


def fields_of(env: Env, cls: type[Env]) -> dict[str, Any]:
    return {each.name: getattr(env, each.name) for each in dataclasses.fields(cls)}


def with_frame_stack(env: Env, size: int) -> Env:
    if size == 1:
        return env
    stack = FrameStack(env.observation_space, size)

    def step(key: jax.Array, state: Stacked, action: Any) -> tuple[Stacked, Step]:
        inner, result = env.step(key, state.inner, action)
        state, obs = stack.push(state.frames, inner, result.obs)
        return state, result._replace(obs=obs)

    return dataclasses.replace(
        _around(env),
        reset=lambda key: stack.begin(*env.reset(key)),
        step=step,
        observation_space=stack.space,
        frame_stack=size,
        frame_space=env.observation_space,
    )


def with_action_repeat(env: Env, count: int) -> Env:
    """Each action is taken `count` times, or until the episode ends, which it does no later.

    This is for JAX. A simulator repeats actions in its workers.
    """
    if count == 1:
        return env

    def reset(key: jax.Array) -> tuple[Repeated, Any]:
        inner, obs = env.reset(key)
        return Repeated(inner, jnp.int32(0)), obs

    def step(key: jax.Array, state: Repeated, action: Any) -> tuple[Repeated, Step]:
        like = jax.eval_shape(env.step, key, state.inner, action)[0]

        def once(carry: tuple[Repeated, jax.Array], key: jax.Array) -> tuple[Any, Any]:
            before, has_ended = carry
            inner, result = env.step(key, before.inner, action)
            after = Repeated(widened(inner, before.inner, like), before.steps + 1)
            ends = jnp.any(jnp.logical_or(result.terminated, result.truncated))
            ends |= after.steps >= env.max_steps
            return (select(has_ended, before, after), has_ended | ends), (result, ~has_ended)

        first = state._replace(inner=widened(state.inner, state.inner, like)), jnp.array(False)
        (state, _), (results, taken) = jax.lax.scan(once, first, jax.random.split(key, count))
        last: Step = jax.tree.map(lambda x: x[taken.sum() - 1], results)
        reward = jnp.where(taken, results.reward.reshape(count), 0).sum()
        info = info_of_repeats(flatten(results.info, "/"), taken.sum())
        return state, last._replace(reward=reward, info=info)

    return dataclasses.replace(
        _around(env),
        reset=reset,
        step=step,
        max_steps=-(-env.max_steps // count),
        action_repeat=count,
    )


def info_of_repeats(metrics: Mapping[str, jax.Array], count: jax.Array) -> dict[str, Any]:
    """Each metric's sum, from its value at every repeat, of which the first `count` took place."""
    if not metrics:
        return {}
    rows = {name: jnp.asarray(x, jnp.float32).ravel() for name, x in metrics.items()}
    taken = jnp.arange(len(next(iter(rows.values())))) < count
    others = {
        "count": count,
        "last": {name: x[count - 1] for name, x in rows.items()},
        "max": {name: jnp.where(taken, x, -jnp.inf).max() for name, x in rows.items()},
    }
    return {name: jnp.where(taken, x, 0).sum() for name, x in rows.items()} | {REPEATS: others}


def _around(env: Env) -> FramedEnv:
    """For a state that has the environment's as its `inner` one."""
    render = env.render
    return dataclasses.replace(framed(env), render=render and (lambda state: render(state.inner)))
