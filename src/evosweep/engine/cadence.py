"""When to write to disk."""

import contextlib
import time
from collections.abc import Iterator

_WAIT_PER_COST = 20


class Cadence:
    """Due at first, then after `seconds`, or later if the work would take over 5% of the time."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._next = 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        ended = time.monotonic()
        self._next = ended + max(self._seconds, _WAIT_PER_COST * (ended - started))
