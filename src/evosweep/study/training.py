"""Training one run of a study.

DVC deletes a stage's outputs before it starts, so the run trains in a staging folder, which a later
attempt finds again, and is moved to the outputs when it has finished.
"""

import contextlib
import dataclasses
import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from evosweep.config.resolve import Resolved
from evosweep.core.errors import InputError, RunError
from evosweep.engine import hosts
from evosweep.record import layout
from evosweep.record.provenance import provenance
from evosweep.record.reader import load_run
from evosweep.run import messages
from evosweep.run.prepare import resolve_here
from evosweep.run.training import complete
from evosweep.study import code, files
from evosweep.study.params import TRACKING_KEYS, read_study
from evosweep.trackers.environment import project_root

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Staged(Resolved):
    """Trains in one folder, and names another in its record."""

    staging: Path

    @property
    def path(self) -> Path:
        return self.staging


def train(arm: str, seed: str) -> None:
    hosts.join()
    study, output = read_study(), files.run_folder(arm, seed)
    source = files.replay_config(arm, seed) if arm in study.replays else files.arm_config(arm)
    config = files.read_yaml(source) | {"seed": study.seeds[seed]}
    resolved = resolve_here(
        config | files.read_yaml(files.TRACKING) | {"run_dir": output.as_posix()}
    )
    code.check_unchanged(config, resolved.as_dict())
    staging = staging_folder(resolved)
    with _holding(staging) if hosts.is_first() else contextlib.nullcontext():
        places = complete(_Staged(**vars(resolved), staging=staging))
        if not hosts.is_first():
            return
        try:
            _deliver(staging, output)
        except OSError as error:
            raise RunError(f"{output} cannot be written: {error}. {staging} is kept.") from None
    logger.info("%s", messages.ending(load_run(output), places))


def staging_folder(resolved: Resolved) -> Path:
    """Another config, other code or other libraries give another folder."""
    config = {k: v for k, v in resolved.as_dict().items() if k not in TRACKING_KEYS}
    identity = [config, resolved.computations, code.training_code(), provenance()["versions"]]
    key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]
    name = f"{resolved.name.removesuffix(resolved.fingerprint)}{key}"
    # In the project itself, because DVC deletes the copy that a queued experiment runs in.
    return Path(os.path.relpath(project_root() / files.STAGING / name))


@contextlib.contextmanager
def _holding(staging: Path) -> Iterator[None]:
    """Two queued experiments can share an arm. The run's own lock ends before it is delivered."""
    lock = filelock.FileLock(staging.with_name(f".{staging.name}.lock"))
    try:
        held = lock.acquire(blocking=False)
    except filelock.Timeout:
        logger.info("Waiting for the process that is training in %s.", staging)
        held = lock.acquire()
    except OSError as error:
        raise RunError(f"{staging.parent} cannot be written: {error.strerror}.") from None
    with held:
        yield


def _deliver(staging: Path, output: Path) -> None:
    """Leaves nothing to resume, so that `dvc repro --force` trains again."""
    # DVC has emptied the output, unless the stage was started by hand.
    for path in sorted(output.glob("*")):
        if not (staging / path.name).exists() and path.name not in layout.GROWING_TABLES:
            raise InputError(f"{path} is no part of a run, and would be deleted. Move it away.")
    shutil.rmtree(output, ignore_errors=True)
    # Checkpoints are large, and their bytes differ each time.
    shutil.copytree(staging, output, ignore=shutil.ignore_patterns(layout.CHECKPOINTS, ".*"))
    # Renamed first, so that a kill cannot leave half a run to be resumed.
    spent = staging.with_name(f".{staging.name}.spent")
    shutil.rmtree(spent, ignore_errors=True)
    shutil.rmtree(staging.rename(spent))
