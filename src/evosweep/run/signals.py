"""Putting off Ctrl-C, SIGTERM and Slurm's warning until a checkpoint has been written."""

import contextlib
import logging
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from evosweep.core.errors import Interrupted

logger = logging.getLogger(__name__)

_WARNINGS = (signal.SIGUSR1, signal.SIGUSR2)
_SIGNALS = (signal.SIGINT, signal.SIGTERM, *_WARNINGS)
# `timeout` and its like signal a process and then its group, which is still one Ctrl-C.
_ECHO_SECONDS = 0.05

_arrived: dict[int, float] = {}  # when each signal first did, in that order


def received() -> int:
    """The first signal that is being put off, or 0."""
    return [*_arrived, 0][0]  # in one step, since a handler can run between any two


@contextlib.contextmanager
def deferred(on_signal: Callable[[int], None] = lambda number: None) -> Iterator[None]:
    """Notes signals during the body, and lets them take their course after it.

    So submitit's handler requeues its job, and Ctrl-C raises `KeyboardInterrupt`, but only once
    the body has ended. Inside another `deferred`, that one decides.
    """
    nested = isinstance(signal.getsignal(signal.SIGINT), _Handler)
    if nested or threading.current_thread() is not threading.main_thread():
        yield
        return

    before = defer(on_signal)
    try:
        yield
    except Interrupted:
        if not _arrived:  # another process of the run got the signal
            raise
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        numbers = list(_arrived)
        _arrived.clear()
    for number in numbers:
        if callable(before[number]):
            signal.raise_signal(number)
        elif number in _WARNINGS:
            _requeue()
    if numbers:
        raise Interrupted(numbers[0])


def defer(on_signal: Callable[[int], None] = lambda number: None) -> dict[int, Any]:
    """Notes signals from now on. Returns the handlers that they had."""
    return {number: signal.signal(number, _Handler(on_signal)) for number in _SIGNALS}


@contextlib.contextmanager
def leaving_on_second_interrupt() -> Iterator[None]:
    """Ends the process at a second Ctrl-C, whatever it is doing.

    That takes a thread: Python runs no handler while XLA compiles or computes.
    """

    def watch() -> None:
        first = None
        with os.fdopen(read_end, "rb", buffering=0) as numbers:
            while number := numbers.read(1):
                if number[0] != signal.SIGINT:
                    continue
                if first is None:
                    first = time.monotonic()
                    logger.info("Stopping. Press Ctrl-C again to leave without a checkpoint.")
                elif time.monotonic() - first > _ECHO_SECONDS:
                    show_cursor = b"\x1b[?25h\n" if os.isatty(2) else b""
                    os.write(2, show_cursor + b"interrupted\n")
                    os._exit(128 + signal.SIGINT)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    threading.Thread(target=watch, daemon=True).start()
    before = signal.set_wakeup_fd(write_end)
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        os.close(write_end)


class _Handler:
    def __init__(self, on_signal: Callable[[int], None]) -> None:
        self._on_signal = on_signal

    def __call__(self, number: int, frame: FrameType | None) -> None:
        now = time.monotonic()
        if now - _arrived.setdefault(number, now) > _ECHO_SECONDS and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._on_signal(number)


def _requeue() -> None:
    """For a job from a script of the user's own, where submitit is not there to do it."""
    job = os.environ.get("SLURM_JOB_ID")
    if job and os.environ.get("SLURM_PROCID", "0") == "0":
        logger.info("Requeueing Slurm job %s.", job)
        subprocess.run(["scontrol", "requeue", job], check=False)
