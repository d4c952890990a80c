"""Training one run, from its config to its end."""

import contextlib
import dataclasses
import errno
import functools
import json
import logging
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from evosweep.config.resolve import Resolved
from evosweep.core.errors import InputError, Interrupted, RunError
from evosweep.core.keys import Purpose
from evosweep.engine import hosts, rows
from evosweep.engine.checkpoint import Start, find_start
from evosweep.engine.job import Job
from evosweep.engine.loop import Attempt
from evosweep.engine.population import Progress
from evosweep.record import endings, layout, retraining
from evosweep.record.files import locked
from evosweep.record.identity import Code, Comparison
from evosweep.record.policy import read_champion
from evosweep.record.reader import Run, champion_generation, load_run, since_fork
from evosweep.record.writer import record_new_score
from evosweep.run import head_start, messages, signals
from evosweep.run.callback import reporting_to
from evosweep.run.folder import (
    Consent,
    choose,
    existing_run,
    has_ended,
    is_finished,
    with_kept_settings,
)
from evosweep.run.identity import identify
from evosweep.run.messages import progress_display, working
from evosweep.run.prepare import prepare, resolve_here
from evosweep.trackers.live import tracking

logger = logging.getLogger(__name__)


def train_run(
    composed: Mapping[str, Any],
    stop: Callable[[], int] = signals.received,
    callback: Callable[[Any], object] | None = None,
    actors: Mapping[str, Any] | None = None,
    consent: Consent = Consent.NONE,
) -> Run:
    """Starts the run, resumes it, or finds it finished."""
    hosts.join()
    resolved = dataclasses.replace(resolve_here(composed), callback=callback, actors=actors)
    return train_resolved(resolved, stop, consent)


def train_resolved(
    resolved: Resolved, stop: Callable[[], int] = signals.received, consent: Consent = Consent.NONE
) -> Run:
    """Identifies the code, chooses the folder, and trains what the run there lacks."""
    code = functools.cache(lambda: identify(resolved))
    with hosts.together(), working("Tracing and trying the code"):
        choice = choose(resolved, code, consent)
        code()  # whose mistakes all processes must learn of
    if choice.near_match and hosts.is_first():
        logger.info("Training anew in %s: %s", choice.folder, choice.near_match)
    places = complete(dataclasses.replace(resolved, folder=choice.folder), code(), stop, consent)
    run = load_run(choice.folder)
    if hosts.is_first():
        logger.info("%s", messages.ending(run, places))
    return run


def complete(
    resolved: Resolved, code: Code, stop: Callable[[], int], consent: Consent
) -> dict[str, str]:
    """Trains what the run in the chosen folder lacks, and returns where to look, by tracker.

    Args:
        stop: Asked after each generation for the number of a signal to stop at, or 0.
    """
    _check_same_run(resolved)
    with hosts.together():
        resolved = with_kept_settings(resolved)
    if _is_reused(resolved, _compared(resolved, code, consent)):
        return {}
    with signals.deferred(), hosts.noticing_loss(), contextlib.ExitStack() as held:
        with hosts.together():
            job = dataclasses.replace(prepare(resolved), code=code)
            held.callback(job.population.close)
        number = int(hosts.gather(stop()).max())
        if number:  # before there is anything to keep
            raise Interrupted(number)
        try:
            places = _train(resolved, job, stop, consent)
        except Interrupted:
            hosts.wait_for_all()
            raise
        except OSError as error:
            if not _concerns(error, job.path):
                raise  # someone's own code, whose traceback they need
            raise RunError(f"{job.path} cannot be written: {error.strerror or error}.") from None
        hosts.wait_for_all()  # for the first, which has the record and the trackers to finish
    return places


def _train(
    resolved: Resolved, job: Job, stop: Callable[[], int], consent: Consent
) -> dict[str, str]:
    if job.plan.fork.run and not (job.path / layout.MANIFEST).exists():
        _start(
            resolved, job
        )  # so that members that do not fit are refused before there is a folder
    with contextlib.ExitStack() as held:
        _hold(held, job.path)
        _by_first(retraining.adopt_if_finished, job.path)
        # Again, because another command may have had the folder since the first look.
        job = dataclasses.replace(job, comparison=_compared(resolved, job.code, consent))
        if _is_reused(resolved, job.comparison):
            return {}
        run = existing_run(resolved)
        if run and has_ended(run, resolved):
            return _score_again(job, run)
        if hosts.is_first():
            logger.info("%s", messages.beginning(resolved, job))

        if not retraining.under_way(job.path):
            start = _start(resolved, job)
            if run is None or start.progress.generation >= champion_generation(run):
                return _attempt(job, start, job.path, resolved.callback, stop)
            if start.leaves_ending:  # while it still has its champion
                _by_first(endings.set_aside, job.path, job.path)
            _by_first(retraining.begin, job.path, start.progress.generation)
            del start  # its arrays, which are restored again

        aside = dataclasses.replace(job, path=job.path / layout.RETRAINING)
        with contextlib.ExitStack() as held_aside:
            _hold(held_aside, aside.path)
            places = _attempt(aside, _start(resolved, aside), job.path, resolved.callback, stop)
        _by_first(retraining.adopt_if_finished, job.path)
        return places


def _start(resolved: Resolved, job: Job) -> Start:
    with hosts.together():
        start, gone = find_start(job), head_start.missing(resolved.config)
        for key, source in gone.items() if start.state is None else ():
            raise InputError(
                f"{key}: {source} no longer holds what this run starts from, and the run has no "
                f"checkpoint. Say where it is now, as {key}=PATH."
            )
    if gone and job.fewest_members < resolved.config.population:
        doubt = f"{' and '.join(gone)} is gone, so any new members start from random weights"
        return start._replace(exact=False, doubts=(*start.doubts, doubt))
    return start


def _attempt(
    job: Job,
    start: Start,
    folder: Path,
    callback: Callable[[Any], object] | None,
    stop: Callable[[], int],
) -> dict[str, str]:
    """`folder` is the run's, in which the job's may lie."""
    if start.leaves_ending:
        _by_first(endings.set_aside, job.path, folder)
    if hosts.is_first() and (line := messages.resuming(job, start, folder)):
        logger.info("%s", line)
    if hosts.is_first() and start.doubts:
        logger.warning("This resume is not exact: %s.", "; ".join(start.doubts))
    attempt = Attempt(job, start)
    if not hosts.is_first():
        attempt.run(signal=stop)
        return {}

    call_back = None
    if callback:
        run = load_run(job.path)
        call_back = reporting_to(callback, since_fork(run, run.members))
    with tracking(job.path) as places, progress_display(job.plan, start.standing) as show:

        def watch(progress: Progress, members: Mapping[str, Any]) -> bool:
            show(progress)
            return bool(call_back and call_back(members))

        attempt.run(watch, stop)
    return places


def _score_again(job: Job, run: Run) -> dict[str, str]:
    """For another `eval.episodes`. It takes the stored policy, and needs no checkpoint."""
    with hosts.together():
        _, weights = read_champion(run.path)
    when = Purpose.CHAMPION, run.summary["generations"]
    episodes = job.population.score(weights, job.plan.eval.episodes, *when)
    origin = job.layout.describe(), job.numerics(), job.code, job.comparison.differences
    score = rows.score(episodes, job.plan.constraints)
    _by_first(record_new_score, run, job.config, score, *origin)
    if not hosts.is_first():
        return {}
    logger.info(
        "Scored the champion of %s again, %s. Nothing was trained.",
        job.path,
        job.comparison.grounds,
    )
    with tracking(job.path) as places:
        return places


def _hold(held: contextlib.ExitStack, folder: Path) -> None:
    _by_first(lambda: held.enter_context(locked(folder)))


def _by_first(change: Callable[..., object], *args: Any) -> None:
    """The first process changes the record, while no other reads it."""
    hosts.wait_for_all()
    with hosts.together():
        if hosts.is_first():
            change(*args)


def _compared(resolved: Resolved, code: Code, consent: Consent) -> Comparison:
    """Refuses a folder whose run has another config or other code."""
    with hosts.together():
        return choose(resolved, lambda: code, consent).comparison


def _is_reused(resolved: Resolved, comparison: Comparison) -> bool:
    with hosts.together():
        finished = is_finished(existing_run(resolved), resolved)
    if not hosts.gather(finished).all():
        return False
    logger.info("%s", messages.reuse(resolved.path, comparison))
    return True


def _check_same_run(resolved: Resolved) -> None:
    text = json.dumps([resolved.as_dict(), str(resolved.path.absolute())], sort_keys=True)
    hashes = hosts.gather(zlib.crc32(text.encode()) >> 1)
    different = hashes != hashes[0]
    if different.any():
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
