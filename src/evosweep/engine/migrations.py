"""The checkpoints' part of `record/migrations.py`: reading one of format 1 as one of format 2.

Format 1 says by marks in its progress which arrays it has.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.learner import SO_FAR
from evosweep.core.trees import by_path, from_paths
from evosweep.engine.generation import PopulationState
from evosweep.rl import replay
from evosweep.simulators.requests import History, Position


def is_format_1(progress: Mapping[str, Any]) -> bool:
    return "format_version" not in progress


def progress_to_2(stored: Mapping[str, Any]) -> dict[str, Any]:
    members = dict(stored["members"])
    members["policy_index"] = members.pop("contender")
    sections = {"members": members, **{name: stored[name] for name in ("decision", "scheduler")}}
    shaped = {
        section: {name: {"shape": np.shape(x["values"]), **x} for name, x in arrays.items()}
        for section, arrays in sections.items()
    }
    return {"ended_by_callback": False, **stored, **shaped}


def state_to_2(
    folder: Path, like: PopulationState, progress: Mapping[str, Any]
) -> tuple[PopulationState, dict[str, Any]]:
    """Reads the arrays. The progress comes back with what a simulator needs of it."""
    from evosweep.engine import orbax_files

    leaves = by_path(like.members)
    # The task's metrics of the episodes in progress. As NaN, they are not recorded.
    unknown = {
        name: jnp.full(leaf.shape, jnp.nan, leaf.dtype, device=leaf.sharding)
        for name, leaf in leaves.items()
        if f"/{SO_FAR}/" in name and not progress.get("has_task_metrics")
    }
    stored = {name: leaf for name, leaf in leaves.items() if name not in unknown}
    history = History()
    if "history" in progress:
        leaves = orbax_files.read_tree(folder, "members", stored)
    else:
        names = from_paths(like.members, {name: name for name in leaves})
        leaves = _read_with_all_actions(folder, stored, names, history)
    pool = _read_pool(folder, like.pool, progress) if progress["has_pool"] else None
    state = PopulationState(from_paths(like.members, leaves | unknown), pool)
    return state, {"history": history.to_json(), "beginnings": [], **progress}


def _read_with_all_actions(
    folder: Path, like: dict[str, Any], names: Any, history: History
) -> dict[str, Any]:
    """A simulator's episode had a row for each action up to the time limit, and no sum of rewards.

    Args:
        names: The members' state, with each leaf's path in its place.
        history: Is given all but the latest actions.
    """
    from evosweep.engine import orbax_files

    nodes = jax.tree.leaves(names, is_leaf=lambda node: isinstance(node, Position))
    positions, stored = [node for node in nodes if isinstance(node, Position)], dict(like)
    for at in positions:
        shape, new = orbax_files.read_shape(folder, "members", at.actions), like[at.actions]
        stored[at.actions] = jax.ShapeDtypeStruct(shape, new.dtype, sharding=new.sharding)
        del stored[at.earlier], stored[at.earned]
    leaves = dict(orbax_files.read_tree(folder, "members", stored))
    for at in positions:
        lengths, actions = np.ravel(leaves[at.length]), np.asarray(leaves[at.actions])
        each = zip(actions.reshape(len(lengths), *actions.shape[-2:]), lengths, strict=True)
        earlier, latest = zip(*(history.split(x[:length]) for x, length in each), strict=True)
        unknown = np.full(len(lengths), np.nan, np.float32)
        for name, rows in {at.earlier: earlier, at.actions: latest, at.earned: unknown}.items():
            leaves[name] = jax.device_put(np.reshape(rows, like[name].shape), like[name].sharding)
    return leaves


def _read_pool(folder: Path, like: Any, progress: Mapping[str, Any]) -> Any:
    """A replay buffer did not say which environment each row came from."""
    from evosweep.engine import orbax_files

    if progress.get("has_row_sources") or not isinstance(like, replay.Buffer):
        return orbax_files.read_tree(folder, "pool", like)
    unknown = np.full(like.sources.shape, replay.NO_SOURCE, like.sources.dtype)
    pool = orbax_files.read_tree(folder, "pool", like._replace(sources=None))  # type: ignore[arg-type]
    return pool._replace(sources=jax.device_put(unknown, like.sources.sharding))
