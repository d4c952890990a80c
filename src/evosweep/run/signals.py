"""What signals do: a run puts them off until it has a checkpoint, and other work ends at once."""

import contextlib
import logging
import os
import signal
import subprocess
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from evosweep import process
from evosweep.core.errors import Interrupted

logger = logging.getLogger(__name__)

_ENDINGS = (signal.SIGINT, signal.SIGTERM)
# From Slurm, before the time is up.
_WARNINGS = (signal.SIGUSR1, signal.SIGUSR2) if process.IS_POSIX else ()
# `timeout` and its like signal a process and then its group, which is still one signal.
_ECHO_SECONDS = 0.1
_UNWINDING_SECONDS = 2.0

_arrived: dict[int, float] = {}  # when each signal first did, in that order


def received() -> int:
    """The first signal that is being put off, or 0."""
    return [*_arrived, 0][0]  # in one step, since a handler can run between any two


@contextlib.contextmanager
def deferred(on_signal: Callable[[int], None] = lambda number: None) -> Iterator[None]:
    """Notes signals during the body, and has them handled after it.

    So submitit's handler requeues its job, and Ctrl-C raises `KeyboardInterrupt`, but only once
    the body has ended. Inside another `deferred`, that one decides.
    """
    if _is_deferring() or threading.current_thread() is not threading.main_thread():
        yield
        return

    before = defer(on_signal)
    try:
        yield
    except Interrupted:
        if not _arrived:  # another process of the run got the signal
            raise
    finally:
        process.handle_signals(before)
        numbers = list(_arrived)
        _arrived.clear()
    for number in numbers:
        if callable(handler := before[number]):
            handler(number, None)
        elif number in _WARNINGS:
            _requeue()
    if numbers:
        raise Interrupted(numbers[0])


def defer(on_signal: Callable[[int], None] = lambda number: None) -> dict[int, Any]:
    """Notes signals from now on. Returns the handlers that they had."""
    return process.handle_signals(dict.fromkeys((*_ENDINGS, *_WARNINGS), _Noting(on_signal)))


@contextlib.contextmanager
def as_a_command() -> Iterator[None]:
    """Makes sure that Ctrl-C ends the process at any moment, and so does a second signal.

    `KeyboardInterrupt` is not enough. In an import it can abort the process, in a callback of the
    garbage collector it is dropped, and while XLA is at work it is not raised at all.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(number: int, frame: FrameType | None) -> None:
        _arrived.setdefault(number, time.monotonic())  # for a run that begins all the same
        stack = traceback.walk_stack(frame) if frame else ()
        if any(caller.f_code.co_name == "_find_and_load" for caller, _ in stack):
            _leave(number)
        raise KeyboardInterrupt

    # A shell has its background jobs ignore Ctrl-C.
    ignored = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    before = process.handle_signals({} if ignored else {signal.SIGINT: interrupt})
    try:
        with process.watching_signals(_leave_if_stuck):
            yield
    finally:
        process.handle_signals(before)
        _arrived.clear()


def _leave_if_stuck(numbers: Iterable[int]) -> None:
    """Runs in a thread for as long as the command does."""
    first, overdue = None, threading.Timer(_UNWINDING_SECONDS, _leave, [signal.SIGINT])
    overdue.daemon = True
    for number in filter(_ENDINGS.__contains__, numbers):
        if first is None:
            first = time.monotonic()
            if _is_deferring():
                again = "Press Ctrl-C" if number == signal.SIGINT else "Send SIGTERM"
                logger.info("Stopping. %s again to leave without a checkpoint.", again)
            elif number == signal.SIGINT:
                overdue.start()
        elif time.monotonic() - first > _ECHO_SECONDS:
            _leave(number)
    overdue.cancel()


def _leave(number: int) -> None:
    """Like a kill, which everything that evosweep writes is made to outlast."""
    show_cursor = b"\x1b[?25h\n" if os.isatty(2) else b""
    os.write(2, show_cursor + b"interrupted\n")
    os._exit(128 + number)


def _is_deferring() -> bool:
    return isinstance(signal.getsignal(signal.SIGINT), _Noting)


class _Noting:
    def __init__(self, on_signal: Callable[[int], None]) -> None:
        self._on_signal = on_signal

    def __call__(self, number: int, frame: FrameType | None) -> None:
        now = time.monotonic()
        if now - _arrived.setdefault(number, now) > _ECHO_SECONDS and number in _ENDINGS:
            raise KeyboardInterrupt if number == signal.SIGINT else Interrupted(number)
        self._on_signal(number)


def _requeue() -> None:
    """For a job from a script of the user's own, where submitit is not there to do it."""
    from evosweep.engine import slurm  # psutil, which a command need not wait for

    job = slurm.job_id()
    if job and os.environ.get("SLURM_PROCID", "0") == "0":
        logger.info("Requeueing Slurm job %s.", job)
        subprocess.run(["scontrol", "requeue", job], check=False)
