"""Instances that would corrupt each other in one process, each in a process of its own."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from evosweep.core.errors import RunError
from evosweep.core.variation import Parameters
from evosweep.simulators import Beginning, MakeInstances, Stepped
from evosweep.simulators.source import USUAL_TIMEOUT, Source, Worker, close_worker
from evosweep.workers import Failure
from evosweep.workers.shares import Share, cores, share


class Single:
    """A worker's object: its only instance. Each reply ends with the seconds that it took."""

    def __init__(self, make: MakeInstances) -> None:
        self._instances = make()

    def declared(self) -> dict[str, Any]:
        names = "observation_space", "action_space", "can_render"
        return {name: getattr(self._instances, name) for name in names}

    def timed(self, method: str, *args: Any) -> tuple[Any, float]:
        self._instances.seconds = 0.0
        return getattr(self._instances, method)(*args), self._instances.seconds

    def close(self) -> None:
        self._instances.close()


class IsolatedInstances:
    """What an `InstanceCache` needs of `Instances`. All that are asked take their step at once."""

    def __init__(self, source: Source) -> None:
        self._source, self._timeout = source, source.settings.timeout or USUAL_TIMEOUT
        self._workers: list[Worker] = []
        self.seconds = 0.0
        self.add(1, seed=0)
        vars(self).update(self._workers[0].call("declared", seconds=self._timeout))

    def __len__(self) -> int:
        return len(self._workers)

    def add(self, count: int, seed: int) -> None:
        slots = [i % len(cores()) for i in range(len(self), len(self) + count)]
        with contextlib.ExitStack() as unless_ready:
            shares = (Share(share(cores(), slot, len(cores()))) for slot in slots)
            started = (contextlib.closing(self._source.start(Single, own)) for own in shares)
            new = [unless_ready.enter_context(worker) for worker in started]
            _for_all(lambda worker: worker.wait_until_ready(self._timeout), new)
            unless_ready.pop_all()
        self._workers += new

    def reset(
        self, indices: Sequence[int], seeds: Sequence[int], parameters: Sequence[Parameters] = ()
    ) -> np.ndarray:
        each = [([0], [seed], parameters[i : i + 1]) for i, seed in enumerate(seeds)]
        return np.concatenate(self._ask("reset", indices, each))

    def step(self, indices: Sequence[int], actions: np.ndarray) -> Stepped:
        steps = self._ask("step", indices, [([0], action[None]) for action in actions])
        obs, outcomes, metrics = zip(*steps, strict=True)
        names, absent = {name for each in metrics for name in each}, np.zeros(1, np.float32)
        joined = {name: np.concatenate([x.get(name, absent) for x in metrics]) for name in names}
        return Stepped(np.concatenate(obs), np.concatenate(outcomes), joined)

    def beginning(self, index: int) -> Beginning:
        return Beginning(*self._ask("beginning", [index], [(0,)])[0])

    def memory(self) -> int:
        return sum(self._ask("memory", range(len(self)), [()] * len(self)))

    def render(self, index: int) -> Any:
        return self._ask("render", [index], [(0,)])[0]

    def close(self) -> None:
        workers, self._workers = self._workers, []
        _for_all(partial(close_worker, seconds=self._timeout), workers)

    def _ask(self, method: str, indices: Sequence[int], arguments: Sequence[Any]) -> list[Any]:
        """Every reply is fetched, or it would be taken for the next call's."""
        for index, args in zip(indices, arguments, strict=True):
            self._workers[index].send("timed", method, *args)
        replies, errors = [], []
        for index in indices:
            try:
                replies.append(self._workers[index].receive(self._timeout))
            except Failure as failure:
                errors.append(RunError(f"the simulator failed in instance {index}:\n{failure}"))
            except Exception as error:
                errors.append(error)  # type: ignore[arg-type]
        if errors:
            raise errors[0]
        self.seconds += sum(seconds for _, seconds in replies)
        return [result for result, _ in replies]


def _for_all(function: Callable[[Worker], None], workers: Sequence[Worker]) -> None:
    with ThreadPoolExecutor(len(cores())) as threads:
        list(threads.map(function, workers))
