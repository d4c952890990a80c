"""Workers on this machine, and cleaning up after their owner even if it is killed outright.

The cleaning is left to a watchdog: a shell that waits on a pipe, which the system closes when the
owner ends. A thread in the worker would not do, since it cannot run while a library's call holds
the interpreter.
"""

import contextlib
import math
import os
import pickle
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from evosweep.core.errors import InputError, RunError
from evosweep.workers import Failure, Make, serving
from evosweep.workers.shares import Share

# Not with -m, so that `__main__` stays free for what the user's script defines.
_START = "import evosweep.workers.serving; evosweep.workers.serving.main()"
_LOOK_SECONDS = 0.05
_LEAVING_SECONDS = 2.0
_STARTING_SECONDS = 120.0  # for Python and the imports, on a slow file system


class LocalWorker:
    """A `Worker` that also has `send` and `receive`, so that one thread can keep several busy.

    It is a new interpreter and not a fork, which JAX's threads and CUDA do not survive.

    Args:
        variables: Its environment variables, besides those of this process.
        grace: If this process dies without closing it, the worker has that many seconds in which
            it calls its object's method `owner_lost`. By default it is killed at once.
    """

    def __init__(
        self, make: Make, share: Share, variables: Mapping[str, str] = {}, *, grace: int = 0
    ) -> None:
        self._closing, self._is_busy = threading.Lock(), False
        with contextlib.ExitStack() as held:
            self._stack = held.enter_context(tempfile.TemporaryFile())
            self._connection, theirs = Pipe()  # left open, since a thread may be waiting on it
            files = theirs.fileno(), self._stack.fileno()
            # -P, so that a file of the user's cannot stand in for one of Python's own.
            python = sys.executable, "-P", "-u", "-c", _START
            watchdog = held.enter_context(_watchdog("kill -s KILL 0", grace))  # its whole group
            with theirs:
                self._process = subprocess.Popen(
                    [*python, *map(str, (*files, grace, *share.cores))],
                    stdin=subprocess.DEVNULL,
                    pass_fds=files,
                    env=os.environ | share.variables() | dict(variables),
                    process_group=watchdog.pid,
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
        self._process.send_signal(signal.SIGQUIT)  # at which it writes its stack
        deadline, before = time.monotonic() + _LEAVING_SECONDS, ""
        while (not (now := self._read_stack()) or now != before) and time.monotonic() < deadline:
            before = now
            time.sleep(_LOOK_SECONDS)
        return self._lost(cause)

    def _lost(self, cause: str) -> Failure:
        lines = self._read_stack().splitlines()
        self.close()
        ours = serving.PACKAGE, '"<string>", line 1 in <module>'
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


class InProcess:
    """Like a `LocalWorker`, with its object in this process, where a debugger can follow it.

    It can notice neither a crash nor a hang.
    """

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
        raise Failure(serving.traceback_of(error)) from error


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that is deleted at the end."""
    folder = tempfile.mkdtemp(prefix="evosweep-")
    # The pause lets the workers that write there die first.
    with _watchdog('rm -rf -- "$0"', 1, folder):
        try:
            yield Path(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _watchdog(command: str, pause: int, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    """Leads a new process group, and runs a shell command at the end of the `with`.

    If this process dies before that, the command is run `pause` seconds later.
    """
    # A cluster signals every process of a job, and then gives the job time for a checkpoint.
    script = f"trap '' HUP INT QUIT TERM USR1 USR2; read _ || sleep {pause}; {command}"
    watchdog = subprocess.Popen(
        ["/bin/sh", "-c", script, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )
    try:
        yield watchdog
    finally:
        watchdog.communicate(b"\n")
