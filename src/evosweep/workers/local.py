"""A worker in a process on this machine."""

import contextlib
import math
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from multiprocessing import Pipe
from typing import Any

from evosweep.workers import Failure, Make, keepers, serving
from evosweep.workers.shares import Share

_LOOK_SECONDS = 0.05
_LEAVING_SECONDS = 2.0
_STARTING_SECONDS = 120.0  # for Python and the imports, on a slow file system


class LocalWorker:
    """A `Worker` that also has `send` and `receive`, so that one thread can keep several busy.

    It is a new interpreter and not a fork, which JAX's threads and CUDA do not survive.

    Args:
        variables: Its environment variables, besides those of this process.
    """

    def __init__(self, make: Make, share: Share, variables: Mapping[str, str] = {}) -> None:
        self._closing, self._is_busy = threading.Lock(), False
        with contextlib.ExitStack() as held:
            self._stack = held.enter_context(tempfile.TemporaryFile())
            self._connection, theirs = Pipe()  # left open, since a thread may be waiting on it
            files = theirs.fileno(), self._stack.fileno()
            # -P, so that a file of the user's cannot stand in for one of Python's own.
            python = sys.executable, "-P", "-u", "-m", serving.__name__
            with theirs:
                self._process = subprocess.Popen(
                    [*python, *map(str, (*files, *share.cores))],
                    stdin=subprocess.DEVNULL,
                    pass_fds=files,
                    env=os.environ | share.variables() | dict(variables),
                    process_group=held.enter_context(keepers.process_group()),
                )
            self._held = held.pop_all()
        self._make = make
        self._replies = select.poll()  # the connection's own `poll` sets one up at every call
        self._replies.register(self._connection, select.POLLIN)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def pid(self) -> int:
        return self._process.pid

    def wait_until_ready(self, seconds: float | None = None) -> None:
        self._send(self._make)
        self.receive(seconds and seconds + _STARTING_SECONDS)

    def call(self, method: str, *args: Any, seconds: float | None = None) -> Any:
        self.send(method, *args)
        return self.receive(seconds)

    def send(self, method: str, *args: Any) -> None:
        """Begins a call, whose result `receive` gives."""
        self._send((method, args))

    def receive(self, seconds: float | None = None) -> Any:
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        # The socket alone does not show a death, since the worker's own children may hold it open.
        while not self._replies.poll(1000 * _LOOK_SECONDS):
            if not self.is_alive and not self._connection.poll():
                raise self._crash()
            if time.monotonic() > deadline:
                raise self._hang(f"Timeout: the call did not return within {seconds:g} s")
        try:
            result, error = pickle.loads(self._connection.recv_bytes())
        except (EOFError, OSError):
            raise self._crash() from None
        self._is_busy = False
        if error:
            raise error
        return result

    def close(self) -> None:
        with self._closing:
            if self.is_alive and not self._is_busy:  # it may have files to flush
                with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                    self._connection.send_bytes(b"")
                    self._process.wait(_LEAVING_SECONDS)
            self._process.kill()
            self._held.close()
            self._process.wait()

    def _send(self, message: Any) -> None:
        content, self._is_busy = pickle.dumps(message), True
        with contextlib.suppress(OSError):  # `receive` finds out why
            self._connection.send_bytes(content)

    def _crash(self) -> Failure:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_LEAVING_SECONDS)
        return self._lost(f"Crash: the worker's process {_ending(self._process.returncode)}")

    def _hang(self, cause: str) -> Failure:
        self._process.send_signal(serving.SHOW_STACK)
        deadline, before = time.monotonic() + _LEAVING_SECONDS, ""
        while (not (now := self._read_stack()) or now != before) and time.monotonic() < deadline:
            before = now
            time.sleep(_LOOK_SECONDS)
        return self._lost(cause)

    def _lost(self, cause: str) -> Failure:
        lines = self._read_stack().splitlines()
        self.close()
        ours = serving.PACKAGE, "<frozen runpy>"
        frames = [x for x in lines if x.startswith("  File ") and not any(y in x for y in ours)]
        heading = ["Traceback (most recent call last):"] if frames else []
        return Failure("\n".join([*heading, *reversed(frames), cause]))

    def _read_stack(self) -> str:
        with self._closing:
            content = b"" if self._stack.closed else os.pread(self._stack.fileno(), 2**16, 0)
        return content.decode(errors="replace")


def _ending(status: int | None) -> str:
    if status is None:
        return "closed its connection"
    if status >= 0:
        return f"exited with status {status}"
    if status == -signal.SIGKILL:
        return "was killed, perhaps for lack of memory"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"
