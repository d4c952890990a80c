"""Training one run from a composed config, with its trackers and its progress display."""

import contextlib
import errno
import json
import logging
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from evosweep.config.resolve import Resolved, resolve
from evosweep.core.errors import InputError, Interrupted, RunError
from evosweep.engine import hosts
from evosweep.engine.job import Job
from evosweep.record.lock import locked
from evosweep.record.reader import Run, load_run
from evosweep.run import messages, signals
from evosweep.run.display import progress_display
from evosweep.run.folder import existing_run, is_finished
from evosweep.run.prepare import prepare
from evosweep.trackers.live import tracking

logger = logging.getLogger(__name__)


def train_run(composed: Mapping[str, Any], stop: Callable[[], int] = signals.received) -> Run:
    """Starts the run, resumes it, or finds it finished."""
    hosts.join()
    resolved = resolve(composed)
    places = complete(resolved, stop)
    run = load_run(resolved.path)
    if hosts.is_first():
        logger.info("%s", messages.ending(run, places))
    return run


def complete(resolved: Resolved, stop: Callable[[], int] = signals.received) -> dict[str, str]:
    """Trains what the run lacks, and returns where to look, by tracker.

    Args:
        stop: Asked after each generation for the number of a signal to stop at, or 0.
    """
    _check_same_run(resolved)
    if _is_finished(resolved):
        logger.info("%s is finished already.", resolved.name)
        return {}
    with signals.deferred(), hosts.noticing_loss():
        with hosts.together():
            job = prepare(resolved)
        try:
            places = _train(resolved, job, stop)
        except Interrupted:
            hosts.wait_for_all()
            raise
        except OSError as error:
            if not _concerns(error, job.path):
                raise  # someone's own code, whose traceback they need
            raise RunError(f"{job.path} cannot be written: {error.strerror or error}.") from None
        hosts.wait_for_all()  # for the first, which has the record and the trackers to finish
    return places


def _train(resolved: Resolved, job: Job, stop: Callable[[], int]) -> dict[str, str]:
    from evosweep.engine.loop import Attempt  # loads Orbax, which a refused config can do without

    with contextlib.ExitStack() as held:
        with hosts.together():
            if hosts.is_first():
                held.enter_context(locked(job.path))
        # Again, because another command may have had the folder since the first look.
        if _is_finished(resolved):
            return {}
        if not hosts.is_first():
            Attempt(job).run(lambda progress: None, stop)
            return {}

        logger.info("%s", messages.beginning(resolved, job))
        attempt = Attempt(job)
        generations = attempt.first_generation, job.plan.generations
        with tracking(job.path) as places, progress_display(*generations) as show:
            attempt.run(show, stop)
        return places


def _is_finished(resolved: Resolved) -> bool:
    with hosts.together():
        finished = is_finished(existing_run(resolved), resolved)
    return bool(hosts.gather(finished).all())


def _check_same_run(resolved: Resolved) -> None:
    text = json.dumps([resolved.as_dict(), str(resolved.path.absolute())], sort_keys=True)
    hashes = hosts.gather(zlib.crc32(text.encode()) >> 1)
    if (different := hashes != hashes[0]).any():
        raise InputError(
            f"process {different.argmax()} has another config or working folder than process 0, "
            f"but they were started as one run. For separate runs set JAX_NUM_PROCESSES=1."
        )


def _concerns(error: OSError, folder: Path) -> bool:
    """Whether the error is about the folder, a file in it or a folder above it."""
    if error.filename is None:
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    path, folder = Path(error.filename).resolve(), folder.resolve()
    return path.is_relative_to(folder) or folder.is_relative_to(path)
