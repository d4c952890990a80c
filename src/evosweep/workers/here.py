"""A worker that is none: its object lives in this process, where a debugger can follow it."""

from typing import Any

from evosweep.core.errors import InputError, RunError
from evosweep.workers import Failure, Make
from evosweep.workers.serving import traceback_of


class InProcess:
    """It has the methods of `LocalWorker`, but can notice neither a crash nor a hang."""

    is_alive = True

    def __init__(self, make: Make) -> None:
        self._make = make
        self._served: Any = None
        self._request: tuple[str, tuple[Any, ...]] = "", ()

    def wait_until_ready(self, seconds: float | None = None) -> None:
        self._served = _guarded(self._make)

    def call(self, method: str, *args: Any, seconds: float | None = None) -> Any:
        return _guarded(getattr(self._served, method), *args)

    def send(self, method: str, *args: Any) -> None:
        self._request = method, args

    def receive(self, seconds: float | None = None) -> Any:
        return self.call(self._request[0], *self._request[1])

    def close(self) -> None:
        self._served = None


def _guarded(function: Any, *args: Any) -> Any:
    try:
        return function(*args)
    except (InputError, RunError):
        raise
    except (Exception, SystemExit) as error:
        raise Failure(traceback_of(error)) from error
