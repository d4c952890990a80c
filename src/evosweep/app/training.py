"""Training one run from a composed config, with its trackers and its progress display."""

import errno
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evosweep.app import messages
from evosweep.app.config.resolve import Resolved, resolve
from evosweep.app.display import progress_display
from evosweep.app.folder import existing_run, is_finished
from evosweep.app.prepare import prepare
from evosweep.core.errors import RunError
from evosweep.engine.job import Job
from evosweep.record.lock import locked
from evosweep.record.reader import Run, load_run
from evosweep.trackers.live import tracking

logger = logging.getLogger(__name__)


def train_run(composed: Mapping[str, Any]) -> Run:
    """Starts the run, resumes it, or finds it finished."""
    resolved = resolve(composed)
    places = complete(resolved)
    run = load_run(resolved.path)
    logger.info("%s", messages.ending(run, places))
    return run


def complete(resolved: Resolved) -> dict[str, str]:
    """Trains what the run lacks, and returns where to look, by tracker."""
    if is_finished(existing_run(resolved), resolved):
        logger.info("%s is finished already.", resolved.name)
        return {}
    return _train(resolved, prepare(resolved))


def _train(resolved: Resolved, job: Job) -> dict[str, str]:
    from evosweep.engine.loop import Attempt  # loads Orbax, which a refused config can do without

    try:
        with locked(job.path):
            # Again, because another process may have had the folder since the first look.
            if is_finished(existing_run(resolved), resolved):
                return {}
            logger.info("%s", messages.beginning(resolved, job))
            attempt = Attempt(job)
            generations = attempt.first_generation, job.plan.generations
            with tracking(job.path) as places, progress_display(*generations) as show:
                attempt.run(show)
    except OSError as error:
        if not _concerns(error, job.path):
            raise  # someone's own code, whose traceback they need
        raise RunError(f"{job.path} cannot be written: {error.strerror or error}.") from None
    return places


def _concerns(error: OSError, folder: Path) -> bool:
    """Whether the error is about the folder, a file in it or a folder above it."""
    if error.filename is None:
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    path, folder = Path(error.filename).resolve(), folder.resolve()
    return path.is_relative_to(folder) or folder.is_relative_to(path)
