"""The replay buffer: a ring of transitions, and a ring of the frames that they observe.

A transition names its frames by their places, so that it shares them with its neighbours in the
episode. It is linked to those neighbours: forward for n-step returns, and backward to retract an
episode that diverges. Adding is a scatter and drawing is a gather, for each array.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.axes import after
from evosweep.rl.frames import FrameStack
from evosweep.rl.kinds import Kind
from evosweep.rl.normalizer import RewardScale
from evosweep.rl.rollout import Transition

T = TypeVar("T")
Frames = tuple[jax.Array, ...]
"""Each array of an observation as flat features, in a dtype of its own."""

NOWHERE = 2**31 - 1  # a place beyond every ring, so that a write to it is dropped
_LARGE_FRAME = 256  # numbers


class Buffer(NamedTuple):
    # For each transition
    rows: jax.Array  # all of it but its observations
    seen: jax.Array  # the places of its frames: `obs` is all but the last, `next_obs` but the first
    successor: jax.Array
    predecessor: jax.Array  # which holds only while that one's successor is this one
    waiting: jax.Array  # the environment whose newest step it is, or NOWHERE
    valid: jax.Array  # until it is retracted, or loses a frame
    # For each frame
    frames: Frames
    first_of: jax.Array  # the transitions whose `obs` begins with it once, twice and so on

    cursor: jax.Array  # where the next transition goes
    frame_cursor: jax.Array
    filled: jax.Array
    size: jax.Array  # how many transitions are valid
    reward_scale: RewardScale | None = None  # of all rows so far, if rewards are normalized


class Steps(NamedTuple):
    """Transitions to be added. Every leaf begins with `[environments, steps]`."""

    rows: jax.Array  # NaN for a step that is to be left out
    frames: Frames
    follows: jax.Array  # whether it comes right after the step before it, in the same episode
    begins: jax.Array  # whether it is an episode's first, whose `obs` repeats one frame


class Batch(NamedTuple):
    """The target for the value of `obs` and `action` is `reward + discount * value(next_obs)`."""

    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    discount: jax.Array  # 0 after termination


def add(buffer: Buffer, steps: Steps) -> Buffer:
    """Adds the steps whose rows are finite, in order, in place of the oldest.

    An environment's first step may follow its last one of the `add` before. If such a step is left
    out, its episode has diverged and is no use from its start, so the earlier steps leave too.
    """
    if len(steps.rows) == 1:  # XLA would copy whole arrays to write to a single place
        steps = jax.tree.map(lambda x: jnp.concatenate([x, x]), steps)
        steps = steps._replace(rows=steps.rows.at[1].set(jnp.nan))
    capacity, (envs, length) = len(buffer.rows), steps.follows.shape
    finite = jnp.isfinite(steps.rows).all(-1)
    buffer, newest = _take_waiting(buffer, envs, length)
    newest = jnp.where(steps.follows[:, 0], newest, NOWHERE)
    buffer = _retract(buffer, jnp.where(finite[:, 0], NOWHERE, newest))

    # Of more steps than fit, only the last ones, since two writes to one place have no order.
    kept = finite & (_running_total(finite) > finite.sum() - capacity)
    count = kept.sum(dtype=jnp.int32)
    place = jnp.where(kept, (buffer.cursor + _running_total(kept) - 1) % capacity, NOWHERE)
    before = jnp.column_stack([newest, place[:, :-1]])
    goes_on = kept & steps.follows & jnp.column_stack([is_valid(buffer, newest), kept[:, :-1]])
    place, goes_on = _read_first((place, goes_on))
    predecessor = jnp.where(goes_on, before, NOWHERE)
    successor = jnp.roll(jnp.where(goes_on, place, NOWHERE).at[:, 0].set(NOWHERE), -1, axis=1)
    waiting = jnp.full_like(place, NOWHERE).at[:, -1].set(jnp.arange(envs, dtype=jnp.int32))

    buffer, seen, is_whole = _add_frames(buffer, steps, place, predecessor)
    buffer = _invalidate(buffer, place)
    return buffer._replace(
        rows=_put(buffer.rows, place, steps.rows),
        seen=_put(buffer.seen, place, seen),
        successor=_put(_put(buffer.successor, predecessor[:, 0], place[:, 0]), place, successor),
        predecessor=_put(buffer.predecessor, place, predecessor),
        waiting=_put(buffer.waiting, place, waiting),
        valid=_put(buffer.valid, place, is_whole),
        cursor=(buffer.cursor + count) % capacity,
        filled=jnp.minimum(buffer.filled + count, capacity),
        size=buffer.size + is_whole.sum(dtype=jnp.int32),
    )


def end_episodes(buffer: Buffer) -> Buffer:
    """No step that is added from now on follows one that is in the buffer."""
    return buffer._replace(waiting=jnp.full_like(buffer.waiting, NOWHERE))


def draw(key: jax.Array, buffer: Buffer, shape: tuple[int, ...]) -> jax.Array:
    """Uniformly random places among the valid ones, if there are any."""

    def among_filled(key: jax.Array) -> jax.Array:
        return jax.random.randint(key, shape, 0, jnp.maximum(buffer.filled, 1), jnp.int32)

    def has_invalid(carry: tuple[int, jax.Array]) -> jax.Array:
        return (buffer.size > 0) & ~buffer.valid[carry[1]].all()

    def draw_again(carry: tuple[int, jax.Array]) -> tuple[int, jax.Array]:
        attempt, places = carry
        others = among_filled(jax.random.fold_in(key, attempt))
        return attempt + 1, jnp.where(buffer.valid[places], places, others)

    # The first two keys that `fold_in` gives are those into which `randint` splits this one.
    return jax.lax.while_loop(has_invalid, draw_again, (2, among_filled(key)))[1]


def _take_waiting(buffer: Buffer, envs: int, length: int) -> tuple[Buffer, jax.Array]:
    """The place of each environment's last step in the `add` before, which was of this shape."""
    capacity = len(buffer.rows)
    recent = (buffer.cursor - 1 - jnp.arange(min(envs * length, capacity), dtype="i4")) % capacity
    recent, waiting = _read_first((recent, buffer.waiting[recent]))
    newest = _put(jnp.full(envs, NOWHERE, jnp.int32), waiting, recent)
    return buffer._replace(waiting=_put(buffer.waiting, recent, NOWHERE)), newest


def _retract(buffer: Buffer, newest: jax.Array) -> Buffer:
    """Invalidates these transitions, and all before them in their episodes."""

    def step_back(carry: tuple[Buffer, jax.Array]) -> tuple[Buffer, jax.Array]:
        buffer, places = carry
        before = _get(buffer.predecessor, places)
        is_linked = _get(buffer.successor, before) == places
        return _invalidate(buffer, places), jnp.where(is_linked, before, NOWHERE)

    return jax.lax.while_loop(lambda x: (x[1] != NOWHERE).any(), step_back, (buffer, newest))[0]


def _add_frames(
    buffer: Buffer, steps: Steps, place: jax.Array, predecessor: jax.Array
) -> tuple[Buffer, jax.Array, jax.Array]:
    """A step with a predecessor adds only its last frame. Any other adds each of its own.

    Returns:
        The buffer, the places of each step's frames, and whether all of those are in the buffer.
    """
    room, span = len(buffer.first_of), buffer.seen.shape[1]
    goes_on = predecessor != NOWHERE
    added = jnp.select([place == NOWHERE, goes_on, steps.begins], [0, 1, 2], span).astype(jnp.int32)
    ends, count = _running_total(added), added.sum(dtype=jnp.int32)

    # Frames are numbered from the cursor, so those that the buffer has already are negative.
    to_end = jnp.arange(-span, 0, dtype=jnp.int32)
    episode_start = jax.lax.cummax(jnp.where(goes_on, -span, ends - added), axis=1)
    number = jnp.maximum(ends[..., None] + to_end, episode_start[..., None])
    in_env = number - (ends - added)[:, :1, None]
    earlier = (buffer.seen[predecessor[:, 0]] - buffer.frame_cursor) % room - room
    number = jnp.where(in_env < 0, jax.vmap(lambda x, i: x[i])(earlier, in_env), number)
    seen, stays = (buffer.frame_cursor + number) % room, number >= count - room
    target = jnp.where(stays & (to_end >= -added[..., None]), seen, NOWHERE)

    # A transition's first frame is its oldest, so that is the one which it loses.
    losing = _get(buffer.first_of, target)
    first, repeats = _first_frame(buffer.seen[losing])  # unless another has taken its place
    is_current = (first == target[..., None]) & (repeats == jnp.arange(span - 1))
    losing = jnp.where(is_current, losing, NOWHERE)
    is_whole = (place != NOWHERE) & stays[..., 0]
    seen, target, is_whole, losing = _read_first((seen, target, is_whole, losing))
    buffer = _invalidate(buffer, losing)
    first_frames = _first_frame(jnp.where(is_whole[..., None], seen, NOWHERE))
    buffer = buffer._replace(
        frames=jax.tree.map(lambda ring, new: _put(ring, target, new), buffer.frames, steps.frames),
        first_of=buffer.first_of.at[first_frames].set(place, mode="drop"),
        frame_cursor=(buffer.frame_cursor + count) % room,
    )
    return buffer, seen, is_whole


def _first_frame(seen: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Its place, and how often it is repeated. No two transitions have both in common."""
    return seen[..., 0], (seen[..., 1:] == seen[..., :1]).sum(-1)


def _invalidate(buffer: Buffer, places: jax.Array) -> Buffer:
    places, count = _read_first((places, is_valid(buffer, places).sum(dtype=jnp.int32)))
    return buffer._replace(valid=_put(buffer.valid, places, False), size=buffer.size - count)


def _read_first(tree: T) -> T:
    """XLA copies a whole array to write to it, unless the write depends on each earlier read."""
    return after(tree, tree)


def is_valid(buffer: Buffer, places: jax.Array) -> jax.Array:
    return buffer.valid.at[places].get(mode="fill", fill_value=False)


def _get(links: jax.Array, places: jax.Array) -> jax.Array:
    return links.at[places].get(mode="fill", fill_value=NOWHERE)


def _put(array: jax.Array, places: jax.Array, values: jax.Array | int) -> jax.Array:
    return array.at[places].set(values, mode="drop")


def _running_total(counts: jax.Array) -> jax.Array:
    """Through each environment's steps in turn."""
    return jnp.cumsum(counts, dtype=jnp.int32).reshape(counts.shape)


@dataclass(frozen=True, eq=False)
class Packing:
    """Turns a task's transitions into a buffer's contents, and those back into a batch.

    A row holds the task's reward, whether the step terminated, the action and the terms.
    """

    stack: FrameStack
    dtypes: tuple[np.dtype, ...]  # for each array of a frame
    actions: Kind
    terms: int = 0  # of the training reward

    @property
    def _width(self) -> int:
        return 2 + len(self.actions.choices) + self.actions.dimensions + self.terms

    def empty(self, capacity: int) -> Buffer:
        """An episode has one frame more than it has steps.

        Small frames get room for that, however short episodes are. Of large ones the `capacity`
        counts the frames, so the oldest transitions leave a little early.
        """
        is_large = self.stack.frame.feature_size >= _LARGE_FRAME
        room = capacity + max(0 if is_large else min(capacity, NOWHERE // 4), self.stack.size)
        arrays = zip(self.stack.frame.arrays("obs").values(), self.dtypes, strict=True)
        nowhere, zero = jnp.full(capacity, NOWHERE, jnp.int32), jnp.zeros((), jnp.int32)
        return Buffer(
            rows=jnp.zeros((capacity, self._width), jnp.float32),
            seen=jnp.zeros((capacity, self.stack.size + 1), jnp.int32),
            successor=nowhere,
            predecessor=nowhere,
            waiting=nowhere,
            valid=jnp.zeros(capacity, bool),
            frames=tuple(jnp.zeros((room, kind.feature_size), dtype) for kind, dtype in arrays),
            first_of=jnp.full((room, self.stack.size), NOWHERE, jnp.int32),
            cursor=zero,
            frame_cursor=zero,
            filled=zero,
            size=zero,
        )

    def pack(self, steps: Transition, where: jax.Array, goes_on: bool) -> Steps:
        """Those outside `where`, and those that are not finite, will be left out.

        Args:
            steps: With time as their last leading axis.
            goes_on: Whether they continue the steps that were packed before, as rollouts do.
        """
        assert steps.time is not None
        time = steps.time.reshape(-1, steps.time.shape[-1])

        parts = steps.reward, steps.terminated, steps.action, steps.terms
        columns = [x.reshape(*time.shape, -1) for x in parts if x is not None]
        shape = *time.shape, *self.stack.kind.feature_shape
        newest = self.stack.newest(steps.next_obs.reshape(shape))
        frames = jnp.concatenate(
            [self.stack.split(steps.obs.reshape(shape)), newest[:, :, None]], 2
        )
        usable = where.reshape(*time.shape, 1) & jnp.isfinite(frames).all((2, 3))[..., None]
        arrays = zip(self.stack.frame.split_features(frames).values(), self.dtypes, strict=True)
        return Steps(
            rows=jnp.where(usable, jnp.concatenate(columns, -1, jnp.float32), jnp.nan),
            frames=tuple(array.astype(dtype) for array, dtype in arrays),
            follows=jnp.column_stack([goes_on & (time[:, 0] > 0), jnp.diff(time) == 1]),
            begins=time == 0,
        )

    def rewards_in(self, rows: jax.Array) -> jax.Array:
        """The task's reward, and then the terms."""
        return jnp.concatenate([rows[..., :1], rows[..., self._width - self.terms :]], -1)

    def observations(self, buffer: Buffer, places: jax.Array, following: bool = False) -> jax.Array:
        """Those that these transitions began with, or those `following` them."""
        seen = buffer.seen[places, 1:] if following else buffer.seen[places, :-1]
        return self.stack.join(jnp.concatenate([ring[seen] for ring in buffer.frames], -1, float))

    def batch(
        self,
        buffer: Buffer,
        places: jax.Array,
        n_step: int,
        discount: jax.Array,
        weigh: Callable[[jax.Array], jax.Array],
    ) -> Batch:
        """From each place, the return of up to `n_step` steps: Σ γⁱ·rᵢ, and γⁿ for what follows.

        It takes fewer steps where the episode ends, or where its next step is not in the buffer.
        Like the returns of Rainbow, D4PG and DrQ-v2, it is not corrected for the policy that took
        the later steps, and it has no entropy bonus for them.

        Args:
            weigh: Gives the training reward for `rewards_in` some rows.
        """

        def go_on(places: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            return _get(buffer.successor, places), places

        _, path = jax.lax.scan(go_on, places, length=n_step, unroll=8)
        is_taken = path != NOWHERE
        taken = is_taken.sum(0)
        last = path[taken - 1, jnp.arange(len(places))]
        powers = discount ** jnp.arange(n_step + 1)
        rewards = powers[:-1, None] * weigh(self.rewards_in(buffer.rows[path]))
        terminated = buffer.rows[last, 1] > 0
        action = buffer.rows[places, 2 : self._width - self.terms]
        return Batch(
            obs=self.observations(buffer, places),
            action=action[:, 0].astype(jnp.int32) if self.actions.choices else action,
            # An empty buffer has nothing to learn from, and an update skips what is not finite.
            reward=jnp.where(buffer.size > 0, rewards.sum(0, where=is_taken), jnp.nan),
            next_obs=self.observations(buffer, last, following=True),
            discount=jnp.where(terminated, 0, powers[taken]),
        )
