"""A worker on a node of a Ray cluster, to which this process is connected.

Its actor only passes calls on to a `LocalWorker` beside it. So crashes, hangs and signals are
handled as they are on one machine, and the worker ends with the actor, which ends with its owner.
"""

import contextlib
import logging
from collections.abc import Mapping
from typing import Any

import ray
from ray.exceptions import RayError

from evosweep.core.errors import InputError, RunError
from evosweep.workers import Failure, Make
from evosweep.workers.local import LocalWorker, scratch_folder
from evosweep.workers.shares import Share

logger = logging.getLogger(__name__)

_PLACING_SECONDS = 20.0
_LEAVING_SECONDS = 5.0


class RayWorker:
    """A `Worker`. Ray itself gives it its GPUs and its number of threads.

    Args:
        options: Ray's for an actor, such as `num_cpus`.
    """

    def __init__(self, make: Make, options: Mapping[str, Any]) -> None:
        relay: Any = ray.remote(**options)(_Relay)
        self._actor = relay.remote()
        self._started = self._actor.start.remote(make)
        self._is_busy, self.is_alive = True, True

    def wait_until_ready(self) -> None:
        if not ray.wait([self._started], timeout=_PLACING_SECONDS)[0]:
            logger.info("Waiting for a worker on Ray. `ray status` shows what is free.")
        self._result(self._started)

    def call(self, method: str, *args: Any, seconds: float | None = None) -> Any:
        self._is_busy = True
        return self._result(self._actor.call.remote(method, args, seconds))

    def close(self) -> None:
        if self.is_alive and not self._is_busy:
            with contextlib.suppress(RayError):
                ray.get(self._actor.close.remote(), timeout=_LEAVING_SECONDS)
        self.is_alive = False
        ray.kill(self._actor)

    def _result(self, pending: Any) -> Any:
        try:
            result, error, is_alive = ray.get(pending)
        except RayError as lost:
            cause = f"Crash: Ray lost the worker's actor or its node ({type(lost).__name__})"
            result, error, is_alive = None, Failure(cause), False
        self._is_busy = False
        if not is_alive:
            self.is_alive = False
            self.close()
        if error:
            raise error
        return result


def capacity(options: Mapping[str, Any]) -> int:
    """How many actors with these options the cluster's nodes have room for, if all are idle."""
    needs = {"CPU": options.get("num_cpus") or 1, "GPU": options.get("num_gpus")}
    needs |= options.get("resources") or {}
    return sum(
        min(int(node["Resources"].get(name, 0) / need) for name, need in needs.items() if need)
        for node in ray.nodes()
        if node["Alive"]
    )


class _Relay:
    """Each method returns a result, an exception, and whether the worker is still alive."""

    def start(self, make: Make) -> tuple[Any, Exception | None, bool]:
        self._held = contextlib.ExitStack()
        temporary = self._held.enter_context(scratch_folder())
        self._worker = LocalWorker(make, Share(), {"TMPDIR": str(temporary)})
        self._held.callback(self._worker.close)
        return self._outcome(self._worker.wait_until_ready)

    def call(self, method: str, args: Any, seconds: float | None) -> tuple[Any, Any, bool]:
        return self._outcome(lambda: self._worker.call(method, *args, seconds=seconds))

    def close(self) -> None:
        self._held.close()

    def _outcome(self, work: Any) -> tuple[Any, Exception | None, bool]:
        try:
            return work(), None, True
        except (Failure, InputError, RunError) as error:
            return None, error, self._worker.is_alive
