"""The process that mirrors one run to one tracker: `python -m evosweep.trackers.worker NAME RUN`.

Training has ended, in whatever way, when standard input gives a line or closes. Standard output
takes JSON lines: log records and, if the tracker has all of the record, where to look.
"""

import atexit
import contextlib
import json
import logging
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from evosweep import process
from evosweep.record.reader import load_run
from evosweep.trackers.environment import redact
from evosweep.trackers.live import PATIENCE_SECONDS
from evosweep.trackers.mirror import explain

logger = logging.getLogger("evosweep")

_POLL_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 60.0


def follow(name: str, run_dir: Path, ended: threading.Event) -> str | None:
    """Mirrors until training has ended. Returns where to look, unless the last try failed."""
    from evosweep.trackers.session import mirroring

    run = load_run(run_dir)
    pause, failing = _POLL_SECONDS, False
    while True:
        last_try = ended.is_set()
        try:
            with mirroring(name, run, run.config) as catch_up:
                while not ended.is_set():
                    catch_up()
                    if failing:
                        logger.info("%s works again and has caught up.", name)
                    pause, failing = _POLL_SECONDS, False
                    ended.wait(_POLL_SECONDS)
                return catch_up()
        except Exception as error:  # the clients and their drivers share no base class
            if not failing:
                logger.warning(
                    "%s failed, which does not affect training: %s", name, explain(error)
                )
            if last_try:
                return None
            pause, failing = min(2 * pause, _LONGEST_PAUSE_SECONDS), True
            ended.wait(pause)


class _Channel(logging.Handler):
    """Takes standard output for itself, so that a client's `print` cannot garble it."""

    def __init__(self) -> None:
        super().__init__()
        self._pipe = os.dup(sys.stdout.fileno())
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def emit(self, record: logging.LogRecord) -> None:
        self.send(level=record.levelno, message=redact(record.getMessage()))

    def send(self, **message: Any) -> None:
        with contextlib.suppress(BrokenPipeError):  # training was killed
            os.write(self._pipe, f"{json.dumps(message)}\n".encode())


def _watch(ended: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    ended.set()
    # After a kill -9 of training, nobody else is left to end a client that hangs.
    time.sleep(PATIENCE_SECONDS + 1)
    os._exit(1)


def main(name: str, run_dir: str) -> None:
    # A cluster signals every process of a job, and this one has yet to report the interruption.
    ignored = signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2
    process.handle_signals(dict.fromkeys(ignored, signal.SIG_IGN))
    process.collect_garbage_rarely()
    channel, ended = _Channel(), threading.Event()
    process.show_log(channel)
    threading.Thread(target=_watch, args=[ended], daemon=True).start()
    if place := follow(name, Path(run_dir), ended):
        channel.send(done=redact(place))
    atexit._run_exitfuncs()  # the clients delete their temporary folders here
    os._exit(0)  # training is waiting, and unloading the clients would take half a second


if __name__ == "__main__":
    main(*sys.argv[1:])
