"""What compiled code asks of the workers, for a batch of episodes, in NumPy."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from evosweep.simulators.bank import MISSED, Past
from evosweep.simulators.history import CHUNK, History
from evosweep.simulators.pool import Pool

NO_WORKER = -1


class Position(NamedTuple):
    """Where an episode stands: the state of a simulated environment.

    Attributes:
        actions, earlier: The latest actions, and the name of all others in the `History`.
        obs, earned: What they led to, as a row and a sum of rewards. A replay must give the same.
        worker, ticket: For the instance that stands there, if it still does.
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


def start(
    pool: Pool, at: Position, where: np.ndarray, obs: np.ndarray, hold: bool
) -> tuple[Position, np.ndarray]:
    """Begins episodes with the seeds of these positions, in place of those of their tickets."""
    tickets = at.ticket.copy()

    def arguments(episodes: np.ndarray) -> tuple[Any, ...]:
        return at.ticket[episodes].tolist(), at.seed[episodes].tolist(), hold

    pool.ask("start", at.worker, where, arguments, tickets, obs)
    return at._replace(ticket=tickets), obs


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
    tickets, earlier = at.ticket.copy(), at.earlier.copy()

    def ask(method: str, where: np.ndarray, known: Callable[[np.ndarray], list[Any]]) -> None:
        def arguments(episodes: np.ndarray) -> tuple[Any, ...]:
            is_last = [length + 1 >= max_steps for length in at.length[episodes].tolist()]
            return known(episodes), actions[episodes].tobytes(), is_last

        pool.ask(method, at.worker, where, arguments, tickets, results)

    ask("step", where, lambda episodes: at.ticket[episodes].tolist())
    if history:
        if MISSED in tickets.tolist():
            ask("replay_and_step", where & (tickets == MISSED), partial(_pasts, history, at))
        for i, length in enumerate(at.length.tolist()):
            if length % CHUNK == 0 and length and where[i]:  # this step overwrites the first row
                earlier[i] = history.add(at.earlier[i], at.actions[i])
    return at._replace(ticket=tickets, earlier=earlier), results


def rejoin(pool: Pool, history: History | None, at: Position, where: np.ndarray) -> np.ndarray:
    """A ticket for each episode that is still held or can be replayed, and else `MISSED`."""
    tickets = np.full(len(where), MISSED, np.int32)
    pool.ask("keep", at.worker, where, lambda i: (at.ticket[i].tolist(),), tickets)
    if history and (missed := where & (tickets == MISSED)).any():
        pool.ask("replay", at.worker, missed, lambda i: (_pasts(history, at, i),), tickets)
    return tickets


def _pasts(history: History, at: Position, episodes: np.ndarray) -> list[Past]:
    def past(i: int) -> Past:
        actions = history.actions(at.earlier[i], at.actions[i], int(at.length[i]))
        return Past(int(at.seed[i]), actions, at.obs[i], float(at.earned[i]))

    return list(map(past, episodes))
