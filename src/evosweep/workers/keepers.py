"""Cleaning up after this process, even if it is killed outright.

A keeper is a shell that waits on a pipe, which the system closes when this process ends. A thread
in the worker would not do: it cannot run while a library's call holds the interpreter.
"""

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

# A cluster signals every process of a job, and then gives the job time for a checkpoint.
_WAIT = "trap '' HUP INT QUIT TERM USR1 USR2; read _"


@contextlib.contextmanager
def process_group() -> Iterator[int]:
    """A group for new processes to join. All in it are killed at the end."""
    with _keeper("kill -s KILL 0") as keeper:
        yield keeper.pid


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that is deleted at the end."""
    folder = tempfile.mkdtemp(prefix="evosweep-")
    # The pause lets the workers that write there die first.
    with _keeper('[ -d "$0" ] && sleep 1 && rm -rf -- "$0"', folder):
        try:
            yield Path(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _keeper(last_command: str, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    command = ["/bin/sh", "-c", f"{_WAIT}; {last_command}", *arguments]
    quiet = subprocess.DEVNULL
    keeper = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0
    )
    try:
        yield keeper
    finally:
        keeper.communicate(b"\n")  # closing would not do: a fork may hold the pipe open
