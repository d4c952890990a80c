"""The `policy/` folder: arrays as safetensors, and everything else as JSON.

A user's trainer has no arrays there, but the folder that it saved itself, which only it reads.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from evosweep.core.errors import InputError
from evosweep.record import layout
from evosweep.record.files import as_json, files_in, read_tree
from evosweep.record.reader import load_run

DESCRIPTION = "policy.json"
WEIGHTS = "weights.safetensors"


class SavedTrainer(NamedTuple):
    """What makes a trained member again: its class with `seed` and `hp`, and `load(folder)`."""

    seed: int
    hp: Mapping[str, Any]
    folder: Path


def policy_files(
    weights: Mapping[str, Any] | SavedTrainer, description: Mapping[str, Any], hp: Mapping[str, Any]
) -> dict[str, bytes]:
    """The folder's files, by name."""
    header = {"format_version": layout.FORMAT_VERSION, **description, "hyperparameters": dict(hp)}
    if isinstance(weights, SavedTrainer):
        saved = {f"{layout.TRAINER}/{name}": x for name, x in read_tree(weights.folder).items()}
        return saved | {DESCRIPTION: as_json(header | {layout.TRAINER: {"seed": weights.seed}})}
    arrays = {name: np.array(leaf, order="C") for name, leaf in weights.items()}
    return {WEIGHTS: safetensors.numpy.save(arrays), DESCRIPTION: as_json(header)}


def read_policy(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The description and the arrays by name, from a run folder or from its `policy/` alone."""
    description, weights = read_champion(path)
    if isinstance(weights, SavedTrainer):
        raise InputError(
            f"{path} holds what a trainer of your own saved, and no network of evosweep's. Open "
            f"it with evosweep.load_trainer."
        )
    return description, weights


def read_trainer(path: Path) -> SavedTrainer:
    if not isinstance(saved := read_champion(path)[1], SavedTrainer):
        raise InputError(f"{path} holds no trainer. Open its policy with evosweep.load_policy.")
    return saved


def read_champion(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray] | SavedTrainer]:
    folder = path if (path / DESCRIPTION).exists() else path / layout.POLICY
    if not (folder / DESCRIPTION).exists():
        raise InputError(f"{path} has no policy: the run is {load_run(path).status}.")
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        newer = description["format_version"] > layout.FORMAT_VERSION
        weights = {} if newer else _weights(folder, description)
        if not newer:
            description["hyperparameters"] = dict(description["hyperparameters"])
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder} cannot be read: {error}") from None
    if newer:
        raise InputError(
            f"{folder} has format version {description['format_version']}, and this evosweep reads "
            f"up to version {layout.FORMAT_VERSION}. Upgrade evosweep."
        )
    return description, weights


def _weights(folder: Path, description: Mapping[str, Any]) -> dict[str, np.ndarray] | SavedTrainer:
    if layout.TRAINER not in description or (folder / WEIGHTS).exists():
        return safetensors.numpy.load_file(folder / WEIGHTS)
    seed, hp = int(description[layout.TRAINER]["seed"]), dict(description["hyperparameters"])
    return SavedTrainer(seed, hp, folder.absolute() / layout.TRAINER)


def policy_digest(path: Path) -> str:
    """A hash of the arrays, so that a run is known by what it starts from, wherever that lies."""
    digest, weights = hashlib.sha256(), read_champion(path)[1]
    if isinstance(weights, SavedTrainer):
        files = {name: np.fromfile(x, np.uint8) for name, x in files_in(weights.folder).items()}
        weights = files | {"": np.array(weights.seed)}
    for name, array in sorted(weights.items()):
        digest.update(f"{name} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:16]
