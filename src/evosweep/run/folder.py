"""What a run's folder already holds, and whether this config may use it."""

import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evosweep.config import own_code
from evosweep.config.resolve import Resolved
from evosweep.core import stopping
from evosweep.core.errors import InputError
from evosweep.plugins.factory import OBJECT
from evosweep.record import layout, retraining
from evosweep.record.ending import first_stop, last_generation
from evosweep.record.identity import code_hashes, decisive, file_hashes
from evosweep.record.reader import Run, load_run

logger = logging.getLogger(__name__)

_OURS = (
    *(layout.CONFIG, layout.SUMMARY, layout.MANIFEST, layout.POLICY, layout.SCHEDULE),
    *(layout.POLICIES, layout.RETRAINING, *layout.GROWING_TABLES),
)


def existing_run(resolved: Resolved) -> Run | None:
    """The run that this config would continue. Refuses a folder that holds anything else."""
    path = resolved.path
    if any(folder.is_file() for folder in (path, *path.parents)):
        raise InputError(f"run_dir: {path} is a file, or lies below one.")
    if not (path / layout.MANIFEST).exists():
        _check_nothing_in_the_way(resolved)
        return None

    run = load_run(path)
    _check_same_run(run, resolved)
    _check_not_shortened(run, resolved)
    if not has_ended(run, resolved) and (again := retraining.under_way(path)):
        _check_not_shortened(again, resolved)
    return run


def has_ended(run: Run, resolved: Resolved) -> bool:
    """Whether the run has finished, and the config asks for no more training."""
    summary, config = run.summary, resolved.config
    if summary["status"] != "finished":
        return False
    # A callback cannot be compared with the one that ended the run, so any stands for it.
    by_callback = summary.get("stopped_by") == stopping.CALLBACK and resolved.callback is not None
    if by_callback and run.config["generations"] >= config.generations:
        return True
    return bool(summary["generations"] >= last_generation(run, config.generations, config.stop))


def is_finished(run: Run | None, resolved: Resolved) -> bool:
    """Whether the run already is all that the config asks for."""
    return (
        run is not None
        and has_ended(run, resolved)
        and run.summary["champion"]["episodes"] == resolved.config.eval.episodes
    )


def _check_same_run(run: Run, resolved: Resolved) -> None:
    if run.manifest["fingerprint"] != resolved.fingerprint:
        there, here = decisive(run.config), decisive(resolved.as_dict())
        # A key that is newer than the run does not count while it is at its default.
        given = there | decisive(resolved.as_dict(exclude_defaults=True))
        keys = [key for key in sorted(given) if there.get(key) != here.get(key)]
        if not keys or not all(_may_differ(key, run, resolved) for key in keys):
            listed = (
                f"{k} ({there.get(k, 'unset')} there, {here.get(k, 'unset')} here)" for k in keys
            )
            raise InputError(
                f"run_dir: {run.path} holds a run that differs in {', '.join(listed)}."
            )
        of_objects = any(_is_hash_of_object(key, here) for key in keys)
        if of_objects and not own_code.comparable(run.manifest, resolved.computations):
            logger.warning(
                "The libraries or the processor have changed since %s was trained, so it cannot be "
                "told whether your objects have. They are taken to be the same.",
                run.path,
            )
    then, now = map(file_hashes, (run.manifest.get("computations", {}), resolved.computations))
    if edited := [file for file in now if then.get(file, now[file]) != now[file]]:
        raise InputError(
            f"run_dir: {run.path} holds a run that read other content from {edited[0]}."
        )
    if changed := own_code.changed_sections(run.manifest, resolved.computations):
        raise InputError(
            f"run_dir: {run.path} holds a run whose {changed[0]} computed something else. Its "
            f"code has changed, or a global, a closure or a file that it reads."
        )


def _may_differ(key: str, run: Run, resolved: Resolved) -> bool:
    """A source's hash may, if only comments or layout have changed. An object's is judged apart."""
    code = code_hashes(resolved.computations).get(key)
    same_code = code is not None and code == run.manifest.get("computations", {}).get(key)
    return same_code or _is_hash_of_object(key, decisive(resolved.as_dict()))


def _is_hash_of_object(key: str, settings: Mapping[str, Any]) -> bool:
    section, _, name = key.rpartition(".")
    return name == "source" and str(settings.get(f"{section}.factory")).startswith(OBJECT)


def _check_not_shortened(run: Run, resolved: Resolved) -> None:
    done = run.summary["generations"]
    if done > resolved.config.generations:
        raise InputError(
            f"generations: {resolved.path} already holds {done}, and a run is never "
            f"shortened. Ask for at least that many, or choose another run_dir."
        )
    if (stop := first_stop(run, resolved.config.stop)) and stop[1] < done:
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
