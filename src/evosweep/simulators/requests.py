"""What compiled code asks of the workers, for a batch of episodes, in NumPy."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from evosweep.simulators.bank import MISSED, Past
from evosweep.simulators.pool import Pool

NO_WORKER = -1


class Position(NamedTuple):
    """Where an episode stands: the state of a simulated environment.

    Attributes:
        actions: A row for each of `max_steps`, of which the first `length` were taken.
        obs: What they led to, as a row. A replay must lead to the same.
        worker, ticket: For the instance that stands there, if it still does.
    """

    seed: Any
    length: Any
    actions: Any
    obs: Any
    has_ended: Any
    worker: Any
    ticket: Any


def start(
    pool: Pool, at: Position, where: np.ndarray, obs: np.ndarray, hold: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Begins episodes with the seeds of these positions, in place of those of their tickets."""
    tickets = at.ticket.copy()

    def arguments(episodes: np.ndarray) -> tuple[Any, ...]:
        return at.ticket[episodes].tolist(), at.seed[episodes].tolist(), hold

    pool.ask("start", at.worker, where, arguments, tickets, obs)
    return tickets, obs


def step(
    pool: Pool,
    at: Position,
    where: np.ndarray,
    results: np.ndarray,
    actions: np.ndarray,
    replays: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """An episode that is neither held nor can be replayed keeps its row of NaN."""
    tickets, last = at.ticket.copy(), at.actions.shape[1] - 1

    def ask(method: str, where: np.ndarray, known: Callable[[np.ndarray], list[Any]]) -> None:
        def arguments(episodes: np.ndarray) -> tuple[Any, ...]:
            is_last = [length >= last for length in at.length[episodes].tolist()]
            return known(episodes), actions[episodes].tobytes(), is_last

        pool.ask(method, at.worker, where, arguments, tickets, results)

    ask("step", where, lambda episodes: at.ticket[episodes].tolist())
    if replays and MISSED in tickets.tolist():
        ask("replay_and_step", where & (tickets == MISSED), partial(_pasts, at))
    return tickets, results


def rejoin(pool: Pool, at: Position, where: np.ndarray, replays: bool) -> np.ndarray:
    """A ticket for each episode that is still held or can be replayed, and else `MISSED`."""
    tickets = np.full(len(where), MISSED, np.int32)
    pool.ask("keep", at.worker, where, lambda i: (at.ticket[i].tolist(),), tickets)
    if replays and (missed := where & (tickets == MISSED)).any():
        pool.ask("replay", at.worker, missed, lambda i: (_pasts(at, i),), tickets)
    return tickets


def _pasts(at: Position, episodes: np.ndarray) -> list[Past]:
    return [Past(int(at.seed[i]), at.actions[i, : at.length[i]], at.obs[i]) for i in episodes]
