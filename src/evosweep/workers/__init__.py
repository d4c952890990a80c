"""Python objects that live in processes of their own: simulators, trainers, trackers and jobs.

A worker holds one object and runs its methods, one at a time. Whatever goes wrong in there comes
back as a `Failure` that names the cause, and a worker ends with the process that started it.
"""

from collections.abc import Callable
from typing import Any, Protocol

Make = Callable[[], object]
"""Makes a worker's object, in the worker. It is pickled, and so are arguments and results."""


class Failure(Exception):
    """A call raised, hung or ended its worker. The text is a traceback whose last line says so.

    An `InputError` or a `RunError` is no failure: it is raised again as it is.
    """


class Worker(Protocol):
    """Making one starts it and does not wait, so that several can start at once."""

    @property
    def is_alive(self) -> bool:
        """False once it has crashed, hung or been closed. Its object is then lost."""

    def wait_until_ready(self) -> None:
        """Returns when the object has been made. Call it once, before anything else."""

    def call(self, method: str, *args: Any, seconds: float | None = None) -> Any:
        """The result of one of the object's methods. After `seconds` the worker is killed."""

    def close(self) -> None:
        """Ends it, and all that it has started. Another thread's call then fails."""
