"""Starting a process for each run, here or through a launcher such as `srun`."""

import collections
import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from evosweep.run import signals
from evosweep.study import files
from evosweep.study.design import Trial

LAUNCHER = "EVOSWEEP_LAUNCHER"
RUN = "EVOSWEEP_RUN"
"""Tells `pipelines/run.sh` to use the launcher, and the stage to work on only this run."""

_POLL_SECONDS = 0.1


def log_of(trial: Trial) -> Path:
    return files.LOGS / f"{trial.name}.log"


def launch(
    trials: Sequence[Trial],
    ended: Callable[[Trial, int], object],
    *,
    jobs: int = 1,
    variables: Mapping[str, str] = {},
    to_logs: bool = False,
) -> None:
    """Keeps `jobs` processes going, whether or not some fail.

    A signal is passed on to them, and takes its course once they have ended.

    Args:
        ended: Is given each trial with its exit status.
    """
    waiting = collections.deque(trials)
    running: dict[Trial, subprocess.Popen[bytes]] = {}

    def pass_on(number: int) -> None:
        for process in list(running.values()):
            process.send_signal(number)

    with signals.deferred(pass_on):
        while running or (waiting and not signals.received()):
            if waiting and len(running) < jobs and not signals.received():
                trial = waiting.popleft()
                running[trial] = _start(trial, variables, to_logs)
            else:
                time.sleep(_POLL_SECONDS)
            for trial, process in list(running.items()):
                if process.poll() is not None:
                    ended(trial, running.pop(trial).returncode)


def _start(trial: Trial, variables: Mapping[str, str], to_log: bool) -> subprocess.Popen[bytes]:
    command = ["sh", "pipelines/run.sh", "train", "--arm", trial.arm.name, "--seed", trial.seed]
    environment = {**os.environ, **variables, RUN: trial.name, "DVC_STAGE": trial.stage}
    if to_log:
        log_of(trial).parent.mkdir(parents=True, exist_ok=True)
    with log_of(trial).open("wb") if to_log else contextlib.nullcontext() as log:
        return subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
