"""Named trees of arrays in one folder, with Orbax. Any device layout can restore them."""

import contextlib
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp

from evosweep import process
from evosweep.core.trees import by_path, from_paths
from evosweep.engine.population import DamagedCheckpoint, IncompatibleCheckpoint

# What TensorStore and Orbax say of content that is cut short, garbled or missing.
_SIGNS_OF_DAMAGE = re.compile(r"DATA_LOSS|NOT_FOUND|OUT_OF_RANGE|not found in the checkpoint")
_ERRORS_OF_DAMAGE = (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError)


def save(folder: Path, progress: Mapping[str, Any], **trees: Any) -> None:
    """It is synchronous: when it returns, the folder is whole and the arrays are free."""
    items = {name: ocp.args.StandardSave(_storable(tree)) for name, tree in trees.items()}
    everything = ocp.args.Composite(progress=ocp.args.JsonSave(dict(progress)), **items)
    # Each of Orbax's threads logs the traceback of an error that is then raised anyway.
    quietly = process.ignoring_log("absl", "_SignalingThread.run() raised")
    with (
        quietly,
        _os_errors(folder),
        _checkpointer() as checkpointer,
        process.ignoring_late_results(),
    ):
        checkpointer.save(folder.resolve(), args=everything)


def read_progress(folder: Path) -> dict[str, Any]:
    return dict(_read(folder, "progress", ocp.args.JsonRestore()))


def read_tree(folder: Path, name: str, like: Any) -> Any:
    stored = _read(folder, name, ocp.args.StandardRestore(_storable(like)))
    return from_paths(like, dict(_with_empty_leaves(like, stored)))


def read_shape(folder: Path, name: str, leaf: str) -> tuple[int, ...]:
    """That of one stored array, by its path in the tree."""
    return tuple(_metadata(folder, name)[_stored_name(leaf)].shape)


def read_part(folder: Path, name: str, like: Any, wanted: Collection[str]) -> dict[str, jax.Array]:
    """Some leaves by their paths. The fields that hold the others may be stored in any form."""
    stored, leaves = _metadata(folder, name), by_path(like)
    part = {path: leaf for path, leaf in leaves.items() if path in wanted}
    expected, open_fields = _storable(part), {x.split("/")[0] for x in leaves.keys() - part.keys()}
    for key, leaf in expected.items():
        shape = tuple(stored[key].shape) if key in stored else "none"
        if shape[: leaf.ndim] != leaf.shape:  # a random key is stored with another axis
            raise IncompatibleCheckpoint(
                f"their array {key} has shape {shape}, and needs {leaf.shape}."
            )
    others = stored.keys() - expected.keys()
    for key in sorted(x for x in others if x.split(".")[0] not in open_fields):
        raise IncompatibleCheckpoint(f"they have an array {key}, for which there is no place.")
    sharding = next(iter(leaves.values())).sharding
    for key in others:
        expected[key] = jax.ShapeDtypeStruct(
            stored[key].shape, stored[key].dtype, sharding=sharding
        )
    return dict(_with_empty_leaves(part, _read(folder, name, ocp.args.StandardRestore(expected))))


def _metadata(folder: Path, name: str) -> dict[str, Any]:
    quietly = process.ignoring_log("absl", "Metadata file does not exist")  # only the whole has one
    with quietly, _reading(), ocp.StandardCheckpointer() as checkpointer:
        stored = checkpointer.metadata(folder.resolve() / name).item_metadata
        if stored is None:
            raise FileNotFoundError(folder / name)
    return dict(stored.tree)


def _read(folder: Path, item: str, args: Any) -> Any:
    with _reading(), _checkpointer() as checkpointer:
        return checkpointer.restore(folder.resolve(), ocp.args.Composite(**{item: args}))[item]


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax and TensorStore have no common error type
        if any(map(_shows_damage, _causes(error))):
            raise DamagedCheckpoint(str(error)) from error
        raise


def _shows_damage(error: BaseException) -> bool:
    return isinstance(error, _ERRORS_OF_DAMAGE) or bool(_SIGNS_OF_DAMAGE.search(str(error)))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _checkpointer() -> Any:
    return ocp.Checkpointer(ocp.CompositeCheckpointHandler())


@contextlib.contextmanager
def _os_errors(folder: Path) -> Iterator[None]:
    """TensorStore reports a full disk as a `ValueError`, with the system's code in its text."""
    try:
        yield
    except ValueError as error:
        found = re.search(r"os_error_code='(\d+)'", str(error))
        if found:
            raise OSError(int(found[1]), os.strerror(int(found[1])), str(folder)) from error
        raise


def _storable(tree: Any) -> dict[str, Any]:
    """Orbax takes no empty array, and no slash in a name."""
    return {_stored_name(name): leaf for name, leaf in by_path(tree).items() if leaf.size}


def _with_empty_leaves(like: Any, stored: dict[str, Any]) -> Iterator[tuple[str, jax.Array]]:
    for name, leaf in by_path(like).items():
        if leaf.size:
            yield name, stored[_stored_name(name)]
        else:
            yield name, jnp.zeros(leaf.shape, leaf.dtype, device=leaf.sharding)


def _stored_name(name: str) -> str:
    return name.replace("/", ".") or "state"
