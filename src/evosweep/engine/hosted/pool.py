"""The workers of one run: where they are, and starting one anew after a crash."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from evosweep.core.errors import RunError
from evosweep.engine import gpus
from evosweep.engine.hosted.trainers import Scores, Trainers, full_disk
from evosweep.plugins.shipping import Parcel
from evosweep.record.files import read_tree, write_tree
from evosweep.workers import Failure, Make, Worker
from evosweep.workers.local import LocalWorker, scratch_folder
from evosweep.workers.shares import Share, cores, share

T = TypeVar("T")


class Origin(NamedTuple):
    """The arguments with which an instance is made."""

    seed: int
    hp: Mapping[str, Any]


@dataclass(frozen=True)
class Placement:
    """How many workers a run has, and where.

    Attributes:
        gpus: Those of this machine that they share out.
        actors: Ray's options for each, if they are Ray's actors.
    """

    count: int
    gpus: tuple[str, ...] = ()
    actors: Mapping[str, Any] | None = None

    def describe(self) -> dict[str, Any]:
        """Without their number, on which no result depends."""
        on_gpus = self.gpus or (self.actors or {}).get("num_gpus")
        return {"platform": "gpu" if on_gpus else "cpu", "kind": "workers"}

    def start(self, make: Make, index: int) -> Worker:
        if self.actors is None:
            parts = share(cores(), index, self.count), share(self.gpus, index, self.count)
            return LocalWorker(make, Share(*parts))

        from evosweep.workers.actors import RayWorker  # Ray is an extra

        return RayWorker(make, self.actors)


def place(
    workers: int | Literal["auto"],
    population: int,
    actors: Mapping[str, Any] | None = None,
    uses_gpus: bool = True,
) -> Placement:
    """By default one for each GPU, or else each core, or as many as Ray has room for."""
    own = tuple(gpus.present()) if actors is None and uses_gpus else ()
    if workers != "auto":
        count = workers
    elif actors is None:
        count = len(own or cores())
    else:
        from evosweep.workers.actors import capacity

        count = max(capacity(actors), 1)
    return Placement(min(count, population), own, actors)


class Host:
    """One worker's place. It has the methods of `Trainers`, which may raise a `Failure`."""

    def __init__(
        self, start: Callable[[], Worker], shares_disk: bool, seconds: float | None
    ) -> None:
        self._start, self._shares_disk, self._seconds = start, shares_disk, seconds
        self._worker: Worker | None = None
        self._lock, self._is_closed = threading.Lock(), False
        self._names: set[Hashable] = set()

    def holds(self, name: Hashable) -> bool:
        """Whether the worker has this instance, and no call on it has failed."""
        return name in self._names and self._worker is not None and self._worker.is_alive

    def make(self, name: Hashable, origin: Origin, saved: Path | None = None) -> None:
        self.start()
        sent = saved if saved is None or self._shares_disk else read_tree(saved)
        self._call("make", name, *origin, sent)
        self._names.add(name)

    def train(
        self, name: Hashable, seed: int, hp: Mapping[str, Any], steps: int
    ) -> dict[str, float]:
        return dict(self._call("train", name, seed, hp, steps))

    def unread(self, name: Hashable, seed: int, hp: Mapping[str, Any], steps: int) -> set[str]:
        return set(self._call("unread", name, seed, hp, steps))

    def score(self, name: Hashable, seed: int, episodes: int) -> Scores:
        scores: Scores = self._call("score", name, seed, episodes)
        return scores

    def save(self, name: Hashable, folder: Path) -> None:
        try:
            folder.mkdir(parents=True)
            if files := self._call("save", name, folder if self._shares_disk else None):
                write_tree(folder, files)
        except OSError as error:
            raise full_disk(error) from None

    def drop(self, name: Hashable) -> None:
        """An instance that cannot be closed has done its work all the same."""
        self._names.discard(name)
        if self._worker and self._worker.is_alive:
            with contextlib.suppress(Failure):
                self._worker.call("drop", name, seconds=self._seconds)

    def uses_gpu(self) -> bool:
        return not isinstance(self._worker, LocalWorker) or gpus.is_used_by(self._worker.pid)

    def retire(self) -> None:
        """Ends a worker that holds nothing, so that the next call is served by a new process."""
        if self._worker and not self._names:
            self._worker.close()

    def start(self) -> None:
        """Makes sure that there is a worker. A new one holds nothing."""
        if self._worker and self._worker.is_alive:
            return
        self._names.clear()
        with self._lock:
            if self._is_closed:
                raise RunError("the run's workers have been closed.")
            if self._worker:
                self._worker.close()
            self._worker = self._start()
        try:
            self._worker.wait_until_ready()
        except Failure as failure:
            raise RunError(f"a worker could not import the trainer.\n{failure}") from None

    def close(self, is_idle: bool) -> None:
        with self._lock:
            self._is_closed = True
        for name in list(self._names) if is_idle else ():
            self.drop(name)
        if self._worker:
            self._worker.close()

    def _call(self, method: str, name: Hashable, *args: Any) -> Any:
        assert self._worker is not None
        try:
            return self._worker.call(method, name, *args, seconds=self._seconds)
        except Failure:
            self.drop(name)
            raise


class WorkerPool:
    """The workers of a run. Nothing is started before it is needed.

    Args:
        seconds: The longest that one call of a trainer's method may take.
    """

    def __init__(self, parcel: Parcel, placement: Placement, seconds: float | None) -> None:
        make, is_local = partial(Trainers, parcel), placement.actors is None
        self._hosts = [
            Host(partial(placement.start, make, index), is_local, seconds)
            for index in range(placement.count)
        ]
        self._threads = ThreadPoolExecutor(placement.count, "evosweep-host")
        self._held = contextlib.ExitStack()
        self._scratch: Path | None = None
        self._lock, self._is_working = threading.Lock(), False

    @property
    def scratch(self) -> Path:
        """A folder on this machine that lasts as long as the team."""
        with self._lock:  # each host's thread asks
            if self._scratch is None:
                self._scratch = self._held.enter_context(scratch_folder())
        return self._scratch

    def share_out(self, tasks: Sequence[Callable[[Host], T]]) -> list[T]:
        """The hosts work side by side, and a task's place in the list decides which one gets it."""
        count, results = len(self._hosts), dict[int, T]()

        def work(first: int) -> None:
            self._hosts[first].start()
            for index in range(first, len(tasks), count):
                results[index] = tasks[index](self._hosts[first])

        self._is_working = True
        working = [self._threads.submit(work, first) for first in range(min(count, len(tasks)))]
        wait(working)  # for all, even if one has raised: a host serves one thread at a time
        self._is_working = False
        for done in working:
            done.result()
        return [results[index] for index in range(len(tasks))]

    def drop(self, places: Iterable[int]) -> None:
        """Frees the instances that are named after those places in a list of tasks."""
        for place in places:
            self._hosts[place % len(self._hosts)].drop(place)

    def twice(self, task: Callable[[Host], T]) -> list[T]:
        """In two processes, so that the results agree in nothing that is only one process's."""
        if len(self._hosts) > 1:
            return self.share_out([task, task])
        first = self.share_out([task])
        self._hosts[0].retire()
        return first + self.share_out([task])

    def close(self) -> None:
        """Workers that are in the middle of a call are killed."""
        with self._held, self._threads, ThreadPoolExecutor(len(self._hosts)) as closing:
            list(closing.map(lambda host: host.close(not self._is_working), self._hosts))
