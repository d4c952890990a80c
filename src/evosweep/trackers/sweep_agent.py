"""Where W&B keeps a run that was first sent under one of its agents.

An agent expects one run for each trial, and names it in environment variables, which W&B's client
then prefers to its arguments. The first run takes that id, and any other keeps its own. Each writes
its address into its folder, so that it is found again when the variables are gone or have changed.
"""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from evosweep.core.errors import InputError
from evosweep.record.files import acquire, write_bytes, write_json
from evosweep.trackers.tracker import Subject

FILE = "wandb.json"

_TRIAL = ("WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH", "WANDB_LAUNCH")


class Address(NamedTuple):
    id: str
    project: str
    entity: str | None
    sweep: str | None = None


def address_of(subject: Subject, usual: Address, store: Path) -> Address:
    """`store` is the client's own folder, which has a folder for each run that it has sent."""
    if subject.folder is None:
        return usual
    file = subject.folder / FILE
    if kept := _read(file, subject.id):
        return kept
    trial = _trial()
    if trial is None or any(store.glob(f"*run-*-{subject.id}")):
        return usual
    address = usual._replace(
        project=os.environ.get("WANDB_PROJECT") or usual.project,
        entity=os.environ.get("WANDB_ENTITY") or usual.entity,
    )
    if _claim(store / "trials" / trial, subject.id):
        address = address._replace(id=trial, sweep=os.environ.get("WANDB_SWEEP_ID"))
    write_json(file, {subject.id: address._asdict()})
    return address


def hidden_variables(address: Address) -> dict[str, None]:
    """The agent's variables, unless they describe the run at this address."""
    return {} if address.id == _trial() else dict.fromkeys(_TRIAL)


def _trial() -> str | None:
    under_agent = os.environ.get("WANDB_SWEEP_ID") or os.environ.get("WANDB_LAUNCH")
    trial = os.environ.get("WANDB_RUN_ID")
    return _checked(trial, "WANDB_RUN_ID") if under_agent and trial else None


def _claim(file: Path, run_id: str) -> bool:
    """Whether this run was the first to ask. The jobs of a sweep may all ask at once."""
    with acquire(file.with_suffix(".lock")):
        if not file.exists():
            write_bytes(file, run_id.encode())
        return file.read_text() == run_id


def _read(file: Path, run_id: str) -> Address | None:
    """By the run's id, because a folder can come to hold another run."""
    if not file.exists():
        return None
    try:
        addresses = {
            key: Address(**fields) for key, fields in json.loads(file.read_bytes()).items()
        }
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{file} cannot be read: it does not hold a W&B address.") from None
    if address := addresses.get(run_id):
        _checked(address.id, str(file))
    return address


def _checked(run_id: str, source: str) -> str:
    """The id becomes part of file names."""
    if not re.fullmatch(r"[\w-]+", str(run_id)):
        raise InputError(f"{source}: expected an id of letters, digits, - and _, got {run_id!r}.")
    return run_id
