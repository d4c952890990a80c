"""How compiled code reaches the workers: one call to the host for all that `vmap` has batched.

What it asks for there, in NumPy, is to start, step or rejoin a batch of episodes.
"""

import base64
import hashlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from evosweep.core.variation import OWN_VALUES, Parameters
from evosweep.simulators.cache import MISSED, Past
from evosweep.simulators.pool import Pool

NO_WORKER = -1

CHUNK = 64
NAME_WORDS = 2  # of 32 bits
_NAME_BYTES = 4 * NAME_WORDS


class Position(NamedTuple):
    """Where an episode stands: the state of a simulated environment.

    Attributes:
        actions, earlier: The latest actions, and the name of all others in the `History`.
        obs, earned: What they led to, as a row and a sum of rewards. A replay must give the same.
        worker, ticket: The worker and the handle of the instance that stands there, if it still
            does. Checkpoints store the fields under these names.
        parameters: The episode's values of those that vary.
    """

    seed: Any
    length: Any
    actions: Any
    obs: Any
    has_ended: Any
    worker: Any
    ticket: Any
    earlier: Any
    earned: Any
    parameters: Parameters = OWN_VALUES


class History:
    """The actions of episodes under way, kept on the host so that a state has a fixed size.

    A state holds its latest `CHUNK` actions at most, and the name of the chunk before those. A
    chunk's name is a hash of its actions and of the name before it, so clones share their chunks,
    and a call that compiled code makes twice changes nothing.
    """

    def __init__(self) -> None:
        self._chunks: dict[bytes, bytes] = {}  # each begins with the name of the one before it

    def add(self, earlier: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The name of these actions, taken after those of the name `earlier`."""
        return np.frombuffer(self._store(earlier.tobytes() + actions.tobytes()), np.uint32)

    def actions(self, earlier: np.ndarray, latest: np.ndarray, length: int) -> np.ndarray:
        """All of an episode's, from the three parts of its state."""
        chunks = [self._chunks[name][_NAME_BYTES:] for name in self._chain(earlier.tobytes())]
        before = np.frombuffer(b"".join(reversed(chunks)), np.float32).reshape(-1, latest.shape[1])
        return np.concatenate([before, latest[: length - len(before)]])

    def split(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `actions`."""
        earlier = np.zeros(NAME_WORDS, np.uint32)
        while len(actions) > CHUNK:
            earlier, actions = self.add(earlier, actions[:CHUNK]), actions[CHUNK:]
        return earlier, np.pad(actions, ((0, CHUNK - len(actions)), (0, 0)))

    def keep_only(self, names: Iterable[np.ndarray]) -> None:
        """These chunks, and those before them."""
        needed = (each for name in names for each in self._chain(name.tobytes()))
        self._chunks = {name: self._chunks[name] for name in needed}

    def to_json(self) -> list[str]:
        return [base64.b64encode(chunk).decode() for chunk in self._chunks.values()]

    def load(self, stored: Iterable[str]) -> None:
        for chunk in stored:
            self._store(base64.b64decode(chunk))

    def _store(self, chunk: bytes) -> bytes:
        name = hashlib.blake2b(chunk, digest_size=_NAME_BYTES).digest()
        self._chunks[name] = chunk
        return name

    def _chain(self, name: bytes) -> Iterable[bytes]:
        while name in self._chunks:
            yield name
            name = self._chunks[name][:_NAME_BYTES]


def start(
    pool: Pool, at: Position, where: np.ndarray, obs: np.ndarray, hold: bool
) -> tuple[Position, np.ndarray]:
    """Begins episodes with the seeds of these positions, in place of those of their handles."""
    handles = at.ticket.copy()

    def arguments(episodes: np.ndarray) -> tuple[Any, ...]:
        values = [_parameters(at, i) for i in episodes] if at.parameters else []
        return at.ticket[episodes].tolist(), at.seed[episodes].tolist(), hold, values

    pool.ask("start", at.worker, where, arguments, handles, obs)
    return at._replace(ticket=handles), obs


def step(
    pool: Pool,
    history: History | None,
    at: Position,
    where: np.ndarray,
    results: np.ndarray,
    actions: np.ndarray,
    max_steps: int,
) -> tuple[Position, np.ndarray]:
    """An episode that is neither held nor can be replayed keeps its row of NaN.

    Args:
        history: None for a simulator that does not replay.
    """
    handles, earlier = at.ticket.copy(), at.earlier.copy()

    def ask(method: str, where: np.ndarray, known: Callable[[np.ndarray], list[Any]]) -> None:
        def arguments(episodes: np.ndarray) -> tuple[Any, ...]:
            is_last = [length + 1 >= max_steps for length in at.length[episodes].tolist()]
            return known(episodes), actions[episodes].tobytes(), is_last

        pool.ask(method, at.worker, where, arguments, handles, results)

    ask("step", where, lambda episodes: at.ticket[episodes].tolist())
    if history:
        if MISSED in handles.tolist():
            ask("replay_and_step", where & (handles == MISSED), partial(_pasts, history, at))
        for i, length in enumerate(at.length.tolist()):
            if length % CHUNK == 0 and length and where[i]:  # this step overwrites the first row
                earlier[i] = history.add(at.earlier[i], at.actions[i])
    return at._replace(ticket=handles, earlier=earlier), results


def rejoin(pool: Pool, history: History | None, at: Position, where: np.ndarray) -> np.ndarray:
    """A handle for each episode that is still held or can be replayed, and else `MISSED`."""
    handles = np.full(len(where), MISSED, np.int32)
    pool.ask("keep", at.worker, where, lambda i: (at.ticket[i].tolist(),), handles)
    missed = where & (handles == MISSED)
    if history and missed.any():
        pool.ask("replay", at.worker, missed, lambda i: (_pasts(history, at, i),), handles)
    return handles


def _pasts(history: History, at: Position, episodes: np.ndarray) -> list[Past]:
    def past(i: int) -> Past:
        actions = history.actions(at.earlier[i], at.actions[i], int(at.length[i]))
        return Past(int(at.seed[i]), actions, at.obs[i], float(at.earned[i]), _parameters(at, i))

    return list(map(past, episodes))


def _parameters(at: Position, episode: int) -> Parameters:
    """By way of their shortest text, so that the float32 for 9.8 arrives as 9.8."""
    values = {name: each[episode] for name, each in at.parameters.items()}
    return {name: int(x) if x.dtype.kind == "i" else float(str(x)) for name, x in values.items()}


def as_one_batch(function: Callable[..., Any]) -> Callable[..., Any]:
    """For one example, from a function of a batch. Any nest of `vmap` becomes one call of it."""
    batched = custom_vmap(function)

    @batched.def_vmap
    def merge_axes(size: int, is_mapped: Any, *args: Any) -> tuple[Any, Any]:
        args = jax.tree.map(lambda x, mapped: _along(size, x, mapped), args, tuple(is_mapped))
        results = batched(*jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), args))
        results = jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    def single(*args: Any) -> Any:
        results = batched(*jax.tree.map(lambda x: jnp.asarray(x)[None], args))
        return jax.tree.map(lambda x: x[0], results)

    return single


def in_batches(function: Callable[..., Any], room: int | None) -> Callable[..., Any]:
    """The same function, of which any nest of `vmap` runs at most `room` examples at a time.

    Its arguments count as mapped wherever something that it closes over is. So members that are
    given the same key each begin an episode of their own, and do not share one.
    """

    def call(*args: Any) -> Any:
        traced, like = jax.make_jaxpr(function, return_shape=True)(*args)
        explicit = _limited(lambda seen, args: jax.core.eval_jaxpr(traced.jaxpr, seen, *args), room)
        results = explicit(list(traced.consts), jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(like), results)

    return call


def _limited(function: Callable[[list, list], list], room: int | None) -> Any:
    limited = custom_vmap(function)

    @limited.def_vmap
    def in_blocks(size: int, is_mapped: Any, seen: list, args: list) -> tuple[list, list[bool]]:
        at_once = min(size, room or size)

        def mapped(seen: list, args: list) -> list:
            def run(row: tuple[list, list]) -> list:
                own, args = row
                return function(
                    [x if y is None else y for x, y in zip(seen, own, strict=True)], args
                )

            own = [x if is_own else None for x, is_own in zip(seen, is_mapped[0], strict=True)]
            args = [_along(size, *each) for each in zip(args, is_mapped[1], strict=True)]
            if at_once == size:
                return jax.vmap(run)((own, args))
            return list(jax.lax.map(run, (own, args), batch_size=at_once))

        results = _limited(mapped, room and room // at_once)(seen, args)
        return results, [True] * len(results)

    return limited


def _along(size: int, x: jax.Array, is_mapped: bool) -> jax.Array:
    return x if is_mapped else jnp.broadcast_to(x, (size, *jnp.shape(x)))
