"""Mirroring a run while it trains.

Each tracker gets a worker, which reads the run folder, and a thread that tells it when to. Training
shares nothing else with them, so a client that is slow, stuck or crashing costs training nothing.
"""

import contextlib
import logging
import math
import shlex
import signal
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from evosweep import process
from evosweep.core.errors import InputError, RunError
from evosweep.record.reader import load_run
from evosweep.trackers.environment import explain, redact
from evosweep.trackers.mirror import mirroring
from evosweep.workers import Failure
from evosweep.workers.local import LocalWorker
from evosweep.workers.shares import Share

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 25.0
"""How long trackers may go on once training has ended."""

_POLL_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 60.0
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@contextlib.contextmanager
def tracking(run_dir: Path) -> Iterator[dict[str, str]]:
    """Mirrors the run beside the body of the `with`. A tracker's failure is only a warning.

    Yields where to look, by tracker, which is complete once the `with` has ended.
    """
    places: dict[str, str] = {}
    followers: dict[str, _Follower] = {}
    names = dict.fromkeys(load_run(run_dir).config.get("trackers") or ())
    ended = threading.Event()
    try:
        for name in names:
            try:
                followers[name] = _Follower(name, run_dir.absolute(), ended)
            except OSError as error:
                logger.warning("%s could not be started: %s", name, explain(error))
        yield places
    finally:
        ended.set()
        deadline = time.monotonic() + PATIENCE_SECONDS
        for name in names:
            place = followers[name].result(deadline) if name in followers else None
            if place is None:
                command = shlex.join(["evosweep", "sync", str(run_dir), "--to", name])
                logger.warning("%s is behind the record. To catch up: %s", name, command)
            places[name] = place or "behind the record"


class _Reply(NamedTuple):
    """Where to look or what went wrong, and the levels and texts of what was logged meanwhile."""

    place: str | None
    error: str | None
    log: list[tuple[int, str]]


class _Follower:
    """The training process's side: it has the worker catch up until training has ended."""

    def __init__(self, name: str, run_dir: Path, ended: threading.Event) -> None:
        self._name, self._ended = name, ended
        self._place: str | None = None
        self._is_given_up = False
        make = partial(_Mirror, name, run_dir)
        self._worker = LocalWorker(make, Share(), _ONE_THREAD, grace=math.ceil(PATIENCE_SECONDS))
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def result(self, deadline: float) -> str | None:
        """Where to look, or None if the tracker has not caught up by the deadline."""
        self._thread.join(max(deadline - time.monotonic(), 0))
        if self._thread.is_alive() and self._place is None:
            logger.warning("%s did not finish within %g s.", self._name, PATIENCE_SECONDS)
        self._is_given_up = True
        self._worker.close()
        return self._place

    def _run(self) -> None:
        with contextlib.closing(self._worker):
            try:
                self._worker.wait_until_ready()
                self._place = self._follow()
            except (Failure, InputError, RunError) as failure:
                if not self._is_given_up:
                    self._warn(redact(str(failure)).splitlines()[-1])

    def _follow(self) -> str | None:
        pause, was_failing = _POLL_SECONDS, False
        while True:
            is_last = self._ended.is_set()
            reply: _Reply = self._worker.call("catch_up", is_last)
            for level, text in reply.log:
                logger.log(level, "%s", text)
            if reply.error and not was_failing:
                self._warn(reply.error)
            elif was_failing and not reply.error:
                logger.info("%s works again and has caught up.", self._name)
            # A first failure gets another try even at the end, since that connects anew.
            if is_last and (was_failing or not reply.error):
                return reply.place
            was_failing = bool(reply.error)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS) if was_failing else _POLL_SECONDS
            self._ended.wait(pause)

    def _warn(self, cause: str) -> None:
        logger.warning("%s failed, which does not affect training: %s", self._name, cause)


class _Mirror:
    """The worker's object. It stays connected to its tracker until a failure or the last call."""

    def __init__(self, name: str, run_dir: Path) -> None:
        # A cluster signals every process of a job, and the client's own have yet to report that.
        ignored = signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2
        process.handle_signals(dict.fromkeys(ignored, signal.SIG_IGN))
        process.collect_garbage_rarely()
        process.discard_output()
        self._log = _Log()
        process.show_log(self._log)
        self._name, self._run = name, load_run(run_dir)
        self._connection = contextlib.ExitStack()
        self._send: Callable[[], str] | None = None

    def catch_up(self, is_last: bool) -> _Reply:
        try:
            with self._connection as connection:
                send, self._send = self._send, None
                if send is None:
                    opening = mirroring(self._name, self._run, self._run.config)
                    send = connection.enter_context(opening)
                place = send()
                if not is_last:
                    self._connection, self._send = connection.pop_all(), send
        except Exception as error:  # the clients and their drivers share no base class
            return _Reply(None, explain(error), self._log.take())
        return _Reply(redact(place), None, self._log.take())

    def owner_lost(self) -> None:
        """Training was killed outright, which the tracker is to show."""
        if self.catch_up(is_last=True).error:
            self.catch_up(is_last=True)


class _Log(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._lines: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.append((record.levelno, redact(record.getMessage())))

    def take(self) -> list[tuple[int, str]]:
        lines, self._lines = self._lines, []
        return lines
