"""Commands as processes, a few at a time. Unlike a worker, each runs to its end on its own."""

import collections
import contextlib
import os
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

_POLL_SECONDS = 0.1


class Command(NamedTuple):
    """Attributes:
    variables: They are added to this process's.
    log: The file for its output, unless that is to go with this process's.
    """

    arguments: Sequence[str]
    variables: Mapping[str, str]
    log: Path | None


class Commands:
    def __init__(self, at_once: int) -> None:
        self._at_once, self._is_stopped = at_once, False
        self._running: dict[int, subprocess.Popen[bytes]] = {}

    def run(self, commands: Sequence[Command]) -> Iterator[tuple[int, int]]:
        """Yields each one's index and exit status as it ends. One that fails stops no other."""
        waiting = collections.deque(enumerate(commands))
        while self._running or (waiting and not self._is_stopped):
            if waiting and len(self._running) < self._at_once and not self._is_stopped:
                index, command = waiting.popleft()
                self._running[index] = _start(command)
            else:
                time.sleep(_POLL_SECONDS)
            for index, process in list(self._running.items()):
                if process.poll() is not None:
                    yield index, self._running.pop(index).returncode

    def stop(self, signal: int) -> None:
        """Passes the signal on to those that are running, and starts no other."""
        self._is_stopped = True
        for process in list(self._running.values()):
            process.send_signal(signal)


def _start(command: Command) -> subprocess.Popen[bytes]:
    if command.log:
        command.log.parent.mkdir(parents=True, exist_ok=True)
    variables = {**os.environ, **command.variables}
    with command.log.open("wb") if command.log else contextlib.nullcontext() as log:
        return subprocess.Popen(
            command.arguments, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
