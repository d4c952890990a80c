"""Which folder a run gets: one that it reuses or continues, or a new one. Nothing is written."""

import dataclasses
import enum
import glob
import itertools
import json
import os
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from evosweep.config.resolve import Resolved
from evosweep.core.errors import InputError
from evosweep.core.nested import merged
from evosweep.core.plan import BY_CALLBACK
from evosweep.plugins import syntax
from evosweep.record import endings, layout, retraining
from evosweep.record.identity import (
    CALLBACK,
    NOTHING_TO_COMPARE,
    Code,
    Comparison,
    compare,
    computing_versions,
    decisive,
    setting_changes,
)
from evosweep.record.reader import Run, load_run
from evosweep.record.standings import first_stop, has_reached_end, is_longer

_OUR_ENDING = r"(-[0-9a-f]+)+"  # a fingerprint, and perhaps a number
_OURS = (
    *(layout.CONFIG, layout.SUMMARY, layout.MANIFEST, layout.POLICY, layout.SCHEDULE),
    *(layout.POLICIES, layout.ENDINGS, layout.RETRAINING, *layout.GROWING_TABLES),
)


class Consent(enum.IntEnum):
    """How far the user has agreed to go on with a stored run that may not be the same."""

    NONE = 0
    NAMED = 1  # by `run_dir`, or as a job of a sweep
    RESUMED = 2  # by `resume`, which goes on where only doubts remain
    CHANGED_CODE = 3  # by its flag, which goes on whatever the code


class Choice(NamedTuple):
    """A run's folder.

    Attributes:
        comparison: Of the code at hand with that of the run in the folder, if there is one.
        near_match: Why another run with the same config will not do, if there is one.
    """

    folder: Path
    comparison: Comparison = NOTHING_TO_COMPARE
    near_match: str = ""


def choose(resolved: Resolved, code: Callable[[], Code], consent: Consent = Consent.NONE) -> Choice:
    """`code` is called only if there is a run to compare it with."""
    if resolved.folder or resolved.config.run_dir:
        return _in_named_folder(resolved, code, max(consent, Consent.NAMED))
    reasons: list[str] = []
    for run in sorted(_with_same_config(resolved), key=_last_begun, reverse=True):
        comparison = compare(Code.of(run.manifest), code())
        # Of runs that other hardware makes alike, only the latest can be the one that is meant.
        if comparison.doubts and reasons:
            continue
        reason = _obstacle(run, comparison, consent)
        if not reason:
            return Choice(run.path, comparison)
        reasons.append(f"{run.path} has the same config, but {reason}")
    return Choice(free_folder(resolved), near_match=next(iter(reasons), ""))


def free_folder(resolved: Resolved) -> Path:
    """Where a run without a `run_dir` trains anew."""
    beside = (Path(f"{resolved.path}-{number}") for number in itertools.count(2))
    folders = itertools.chain([resolved.path], beside)
    return next(folder for folder in folders if not (folder / layout.MANIFEST).exists())


def _in_named_folder(resolved: Resolved, code: Callable[[], Code], consent: Consent) -> Choice:
    run = existing_run(resolved)
    if run is None:
        return Choice(resolved.path)
    going_on = None if has_ended(run, resolved) else retraining.under_way(run.path)
    comparison = compare(Code.of((going_on or run).manifest), code())
    reason = _obstacle(run, comparison, consent)
    if reason:
        flag = " --changed-code" if comparison.changes else ""
        raise InputError(
            f"{run.path} holds a run with this config, but {reason}. To train anew, choose another "
            f"run_dir. To go on all the same: evosweep resume {shlex.quote(str(run.path))}{flag}, "
            f"or evosweep.resume(run{', changed_code=True' if flag else ''})."
        )
    return Choice(run.path, comparison)


def _obstacle(run: Run, comparison: Comparison, consent: Consent) -> str:
    """Why the run may not be reused or continued, if it may not."""
    if comparison.changes and consent < Consent.CHANGED_CODE:
        return "; ".join(comparison.changes)
    is_finished, recorded = run.summary["status"] == "finished", Code.of(run.manifest)
    is_unknown = not (consent or recorded.results)
    if comparison.doubts and consent < Consent.RESUMED and (is_finished or is_unknown):
        return "; ".join(comparison.doubts)
    if consent or not is_finished:
        return ""
    how = f"To reuse or extend it: evosweep resume {shlex.quote(str(run.path))}"
    if any(attempt["differences"] for attempt in run.manifest["attempts"]):
        return f"its code may have changed while it trained. {how}"
    if not comparison.is_proof:
        what = " and ".join(recorded.python) or "code that was not traced"
        return f"only a traced program proves a finished run the same, and it has {what}. {how}"
    return ""


def _with_same_config(resolved: Resolved) -> Iterator[Run]:
    """Another release names the same config otherwise, if it has other keys."""
    before_hash = resolved.path.name.rpartition("-")[0]
    version = computing_versions()["evosweep"]
    for file in resolved.path.parent.glob(f"{glob.escape(before_hash)}-*/{layout.MANIFEST}"):
        if not re.fullmatch(_OUR_ENDING, file.parent.name.removeprefix(before_hash)):
            continue  # such as the user's backup of a run
        try:  # only the manifest, since a sweep asks this of many folders for each of its jobs
            manifest = json.loads(file.read_bytes())
            written_by = manifest["format_version"], manifest["versions"]["evosweep"]
            may_differ = written_by != (layout.FORMAT_VERSION, version) or manifest["asked"]
            is_possible = may_differ or manifest["fingerprint"] == resolved.fingerprint
            if is_possible and not _changed_settings(run := load_run(file.parent), resolved):
                yield run
        except (OSError, ValueError, LookupError, TypeError):
            if file.parent == resolved.path:
                load_run(file.parent)  # which says what is wrong with it


def _last_begun(run: Run) -> str:
    return str(run.manifest["attempts"][-1]["started"])


def _changed_settings(run: Run, resolved: Resolved) -> list[str]:
    """The run's own config means it, and so does the one that its command gives."""
    here = decisive(resolved.as_dict())
    if here == decisive(run.config):
        return []
    return setting_changes(decisive(merged(run.config, run.manifest["asked"])), here)


def with_kept_settings(resolved: Resolved) -> Resolved:
    """The config with the settings that the run in its folder keeps, whatever its command asks."""
    run = existing_run(resolved)
    if run is None or not run.manifest["asked"]:
        return resolved
    kept = {key: run.config["env"][key] for key in run.manifest["asked"]["env"]}
    config = resolved.config.model_copy(update={"env": resolved.config.env.model_copy(update=kept)})
    return dataclasses.replace(resolved, config=config)


def existing_run(resolved: Resolved) -> Run | None:
    """The run in the config's folder. Refuses one with another config, and anything else."""
    path = resolved.path
    if any(folder.is_file() for folder in (path, *path.parents)):
        raise InputError(f"run_dir: {path} is a file, or lies below one.")
    if not (path / layout.MANIFEST).exists():
        _check_nothing_in_the_way(resolved)
        return None

    run = load_run(path)
    changes = _changed_settings(run, resolved)
    if changes:
        raise InputError(
            f"run_dir: {path} holds a run that differs in {', '.join(changes)}. Choose another "
            f"run_dir, go on with other settings by `evosweep fork`, or let it keep its own "
            f"config: evosweep resume {shlex.quote(str(path))}"
        )
    _check_not_shortened(run, resolved)
    if not has_ended(run, resolved) and (again := retraining.under_way(path)):
        _check_not_shortened(again, resolved)
    return run


def has_ended(run: Run, resolved: Resolved) -> bool:
    """Whether the run has finished, and the config asks for no more training."""
    summary, config = run.summary, resolved.config
    if summary["status"] != "finished":
        return False
    by_callback = summary["stopped_by"] == BY_CALLBACK and _has_callback_of(run, resolved)
    if by_callback and not is_longer(config, run):
        return True
    checkpoints = run.path / layout.CHECKPOINTS
    return has_reached_end(run, config) and not endings.goes_back(run, config, checkpoints)


def _has_callback_of(run: Run, resolved: Resolved) -> bool:
    recorded = Code.of(run.manifest).sources.get(CALLBACK)
    return resolved.callback is not None and recorded == syntax.of_callback(resolved.callback)


def is_finished(run: Run | None, resolved: Resolved) -> bool:
    """Whether the run already is all that the config asks for."""
    return (
        run is not None
        and has_ended(run, resolved)
        and run.summary["champion"]["episodes"] == resolved.config.eval.episodes
    )


def _check_not_shortened(run: Run, resolved: Resolved) -> None:
    done = run.summary["generations"]
    if done > resolved.config.most_generations:
        raise InputError(
            f"generations: {resolved.path} already holds {done}, and a run is never "
            f"shortened. Ask for at least that many, or choose another run_dir."
        )
    stop = first_stop(run, resolved.config.stop)
    if stop and stop[1] < done:
        raise InputError(
            f"{stop[0]}: {resolved.path} met this rule in generation {stop[1]} and already holds "
            f"{done}, and a run is never shortened. Loosen the rule, or choose another run_dir."
        )


def _check_nothing_in_the_way(resolved: Resolved) -> None:
    path = resolved.path
    in_the_way = [name for name in _OURS if os.path.lexists(path / name)]
    # A run writes its summary and then its config before its manifest, and may have been killed.
    if _is_first_summary(path / layout.SUMMARY):
        in_the_way = [name for name in in_the_way if name not in (layout.CONFIG, layout.SUMMARY)]
    checkpoints, lock = path / layout.CHECKPOINTS, path / layout.LOCK
    if checkpoints.is_file() or any(checkpoints.glob("*")):
        in_the_way.append(layout.CHECKPOINTS)
    if lock.is_dir() or (lock.exists() and lock.stat().st_size):  # taking a lock empties its file
        in_the_way.append(layout.LOCK)
    if in_the_way:
        raise InputError(
            f"run_dir: {path} is not a run, and its {in_the_way[0]} would be overwritten."
        )


def _is_first_summary(file: Path) -> bool:
    first = {"status": "running", "generations": 0, "env_steps": 0, "champion": None}
    try:
        return first.items() <= json.loads(file.read_bytes()).items()
    except (OSError, ValueError, AttributeError):
        return False
