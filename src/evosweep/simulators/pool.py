"""The workers of one simulator, and which of them has which episode."""

import contextlib
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from evosweep.core.errors import RunError
from evosweep.simulators.apart import IsolatedInstances
from evosweep.simulators.cache import InstanceCache, Repeats
from evosweep.simulators.source import USUAL_TIMEOUT, Source, Worker, close_worker
from evosweep.workers import Failure
from evosweep.workers.local import InProcess, LocalWorker
from evosweep.workers.shares import Share, cores, share


class Pool:
    """Several devices call it at once, each from a thread of its own. Workers start when needed.

    Args:
        count: The number of worker processes. With 0, the instances are in this process.
        instances, memory: The limits for all workers together, the latter in bytes.
        apart: Whether each instance gets a process of its own, in place of those workers.
    """

    def __init__(
        self,
        source: Source,
        metrics: Sequence[str],
        repeats: Repeats,
        count: int,
        instances: int | None,
        memory: float | None,
        apart: bool = False,
    ) -> None:
        count, self.apart = 0 if apart else count, apart
        self.count, self._source, self._size = count, source, max(count, 1)
        self._each = instances and instances // self._size
        memory = memory and memory / self._size
        self._cache = partial(
            InstanceCache, metrics=metrics, most=self._each, memory=memory, repeats=repeats
        )
        self._workers: list[Worker] = []
        self._seconds = source.settings.timeout or USUAL_TIMEOUT
        self._starting = threading.Lock()
        self._locks = [threading.Lock() for _ in range(self._size)]

    @property
    def place(self) -> str:
        """Where the instances are, for a message."""
        if self.apart:
            return "a process each"
        return f"{self.count} worker(s)" if self.count else "this process"

    def room(self, devices: int) -> int | None:
        """How many instances each of that many devices can use at once."""
        if self._each is None:
            return None
        if self._size >= devices:
            return self._each * (self._size // devices)
        return max(self._each // math.ceil(devices / self._size), 1)

    def assign(self, known: np.ndarray, device: int, devices: int) -> np.ndarray:
        """A worker for each episode, among the device's own: the one that it had, if it is one."""
        own = share(range(self._size), device, devices)
        if len(own) == 1:
            return np.full(len(known), own[0], known.dtype)
        is_own = (known >= own[0]) & (known <= own[-1])
        return np.where(is_own, known, own[0] + np.arange(len(known)) % len(own))

    def ask(
        self,
        method: str,
        workers: np.ndarray,
        where: np.ndarray,
        arguments: Callable[[np.ndarray], tuple[Any, ...]],
        *out: np.ndarray,
    ) -> None:
        """Calls each worker's cache with `arguments(its episodes)`, and fills in their results."""
        numbers, (asked,) = sorted(set(workers[where].tolist())), where.nonzero()
        parts = {n: asked if len(numbers) == 1 else asked[workers[asked] == n] for n in numbers}
        replies = self._exchange(method, {number: arguments(x) for number, x in parts.items()})
        for episodes, reply in zip(parts.values(), replies, strict=True):
            for array, values in zip(out, reply, strict=True):
                if isinstance(values, bytes):
                    values = np.frombuffer(values, array.dtype).reshape(len(episodes), -1)
                array[episodes] = values

    def ask_one(self, number: int, method: str, *args: Any) -> Any:
        return self._exchange(method, {number: args})[0]

    def ask_all(self, method: str, *args: Any) -> list[Any]:
        """Those that have started."""
        return self._exchange(method, dict.fromkeys(range(len(self._workers)), args))

    def close(self) -> None:
        workers, self._workers = self._workers, []
        with ThreadPoolExecutor(self._size) as threads:
            list(threads.map(partial(close_worker, seconds=self._seconds), workers))

    def _exchange(self, method: str, requests: dict[int, tuple[Any, ...]]) -> list[Any]:
        """All work at once. Every reply is fetched, or it would be taken for the next call's."""
        if requests and not self._workers:
            self._start()
        replies: list[Any] = []
        errors: list[Exception] = []
        for number in requests:  # in rising order, so that no two threads wait for each other
            self._locks[number].acquire()
        try:
            for number, args in requests.items():
                self._workers[number].send(method, *args)
            for number in requests:
                try:
                    replies.append(self._workers[number].receive(self._seconds))
                except Exception as error:
                    errors.append(_named(error, number, self._workers[number]))
        finally:
            for number in requests:
                self._locks[number].release()
        if errors:
            raise errors[0]
        return replies

    def _start(self) -> None:
        def wait(number: int, worker: Worker) -> None:
            try:
                worker.wait_until_ready(self._seconds)
            except Exception as error:
                raise _named(error, number, worker) from error.__cause__

        with self._starting, contextlib.ExitStack() as unless_ready:
            if self._workers:
                return
            shares: list[Share | None] = [
                Share(share(cores(), i, self.count)) for i in range(self.count)
            ]
            workers = [
                unless_ready.enter_context(contextlib.closing(self._new_worker(own)))
                for own in shares or [None]
            ]
            with ThreadPoolExecutor(self._size) as threads:
                list(threads.map(wait, range(self._size), workers))
            unless_ready.pop_all()
            self._workers = workers

    def _new_worker(self, own: Share | None) -> Worker:
        if self.apart:
            return InProcess(partial(self._cache, partial(IsolatedInstances, self._source)))
        return self._source.start(self._cache, own)


def _named(error: Exception, number: int, worker: Worker) -> Exception:
    if not isinstance(error, Failure):
        return error
    place = f" in worker {number} (process {worker.pid})" if isinstance(worker, LocalWorker) else ""
    advice = "\nenv.timeout allows it more time." if "\nTimeout: " in f"\n{error}" else ""
    named = RunError(f"the simulator failed{place}:\n{error}{advice}")
    named.__cause__ = error.__cause__  # for a debugger, where it ran in this process
    return named
