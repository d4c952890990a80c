"""The `policy/` folder: arrays as safetensors, and everything else as JSON."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from evosweep.core.errors import InputError
from evosweep.record import layout
from evosweep.record.files import as_json, write_together
from evosweep.record.reader import load_run

DESCRIPTION = "policy.json"
WEIGHTS = "weights.safetensors"


def policy_files(
    weights: Mapping[str, Any], description: Mapping[str, Any], hp: Mapping[str, float]
) -> dict[str, bytes]:
    """The folder's files, by name."""
    arrays = {name: np.array(leaf, order="C") for name, leaf in weights.items()}
    header = {"format_version": layout.FORMAT_VERSION, **description, "hyperparameters": dict(hp)}
    return {WEIGHTS: safetensors.numpy.save(arrays), DESCRIPTION: as_json(header)}


def save_policy(
    folder: Path,
    weights: Mapping[str, Any],
    description: Mapping[str, Any],
    hp: Mapping[str, float],
) -> None:
    files = policy_files(weights, description, hp)
    write_together({folder / name: content for name, content in files.items()})


def read_policy(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The description and the arrays by name, from a run folder or from its `policy/` alone."""
    folder = path if (path / DESCRIPTION).exists() else path / layout.POLICY
    if not (folder / DESCRIPTION).exists():
        raise InputError(f"{path} has no policy: the run is {load_run(path).status}.")
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        newer = description["format_version"] > layout.FORMAT_VERSION
        arrays = {} if newer else safetensors.numpy.load_file(folder / WEIGHTS)
        if not newer:
            description["hyperparameters"] = dict(description["hyperparameters"])
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder} cannot be read: {error}") from None
    if newer:
        raise InputError(
            f"{folder} has format version {description['format_version']}, and this evosweep reads "
            f"up to version {layout.FORMAT_VERSION}. Upgrade evosweep."
        )
    return description, arrays


def policy_digest(path: Path) -> str:
    """A hash of the arrays, so that a run is known by what it starts from, wherever that lies."""
    digest = hashlib.sha256()
    for name, array in sorted(read_policy(path)[1].items()):
        digest.update(f"{name} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:16]
