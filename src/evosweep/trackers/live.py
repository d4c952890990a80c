"""Mirroring a run while it trains.

Each tracker gets a process of its own, which follows the run folder. Training shares nothing with
it, so a client that is slow, stuck or crashing costs training nothing.
"""

import contextlib
import json
import logging
import os
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from evosweep.record.reader import load_run
from evosweep.trackers.mirror import explain

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 25.0
"""How long trackers may go on once training has ended."""


@contextlib.contextmanager
def tracking(run_dir: Path) -> Iterator[dict[str, str]]:
    """Mirrors the run beside the body of the `with`. A tracker's failure is only a warning.

    Yields where to look, by tracker, which is complete once the `with` has ended.
    """
    places: dict[str, str] = {}
    workers: dict[str, _Worker] = {}
    names = dict.fromkeys(load_run(run_dir).config.get("trackers") or ())
    try:
        for name in names:
            try:
                workers[name] = _Worker(name, run_dir)
            except OSError as error:
                logger.warning("%s could not be started: %s", name, explain(error))
        yield places
    finally:
        deadline = time.monotonic() + PATIENCE_SECONDS
        for worker in workers.values():
            worker.ask_to_finish()
        for name in names:
            place = workers[name].result(deadline) if name in workers else None
            if place is None:
                command = shlex.join(["evosweep", "sync", str(run_dir), "--to", name])
                logger.warning("%s is behind the record. To catch up: %s", name, command)
            places[name] = place or "behind the record"


class _Worker:
    """The training process's end of `evosweep.trackers.worker`."""

    def __init__(self, name: str, run_dir: Path) -> None:
        self._name = name
        self._place: str | None = None
        self._process = subprocess.Popen(
            # -P, so that a file of the user's called `mlflow.py` does not stand in for the client.
            [sys.executable, "-P", "-m", "evosweep.trackers.worker", name, run_dir.absolute()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # the clients' own messages can quote credentials
            bufsize=0,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # out of reach of Ctrl-C, which it has to report
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def ask_to_finish(self) -> None:
        assert self._process.stdin is not None
        # Closing alone would not do: a fork of this process may hold the pipe open.
        with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:
            pipe.write(b"\n")

    def result(self, deadline: float) -> str | None:
        """Where to look, or None if the tracker has not caught up by the deadline."""
        try:
            self._process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            logger.warning("%s did not finish within %g s.", self._name, PATIENCE_SECONDS)
            self._process.kill()
            self._process.wait()
        self._listener.join(timeout=1)
        return self._place

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as pipe:
            for line in pipe:
                match json.loads(line):
                    case {"done": place}:
                        self._place = place
                    case {"level": level, "message": message}:
                        logger.log(level, "%s", message)
