"""The checkpoints' part of `record/migrations.py`: reading one of format 1 as one of format 2.

Format 1 says by marks in its progress which arrays it has. So does format 2 for its replay buffer,
which at first held both observations in each row.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.trees import by_path, from_paths
from evosweep.engine.generation import PopulationState
from evosweep.rl import replay
from evosweep.simulators.requests import History, Position

HAS_FRAMES = "has_frames"


def is_format_1(progress: Mapping[str, Any]) -> bool:
    return "format_version" not in progress


def as_today(progress: Mapping[str, Any]) -> dict[str, Any]:
    """A population of one size had no ids but its rows. Of teams, each member goes on by itself."""
    progress = _progress_to_2(progress) if is_format_1(progress) else dict(progress)
    size, scheduler = len(progress["members"]["fitness"]["values"]), dict(progress["scheduler"])
    if "rounds" in scheduler and "losses" in scheduler:  # the default's, which may lack one array
        scheduler.setdefault("scored", {"dtype": "float64", "shape": [0], "values": []})
    if "ids" in progress["members"]:
        return progress | {"scheduler": scheduler}
    if scheduler.keys() == {"in_teams", "last", "variance", "untrained"}:
        del scheduler["in_teams"]
        last = np.repeat(scheduler["last"]["values"], size // len(scheduler["last"]["values"]))
        scheduler["last"] = scheduler["last"] | {"shape": [size], "values": last}
    ids = {"dtype": "int64", "shape": [size], "values": range(size)}
    members = progress["members"] | {"ids": ids}
    return progress | {"members": members, "scheduler": scheduler, "reason": ""}


def _progress_to_2(stored: Mapping[str, Any]) -> dict[str, Any]:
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
        if "/metrics_so_far/" in name and not progress.get("has_task_metrics")
    }
    stored = {name: leaf for name, leaf in leaves.items() if name not in unknown}
    history = History()
    if "history" in progress:
        leaves = orbax_files.read_tree(folder, "members", stored)
    else:
        names = from_paths(like.members, {name: name for name in leaves})
        leaves = _read_with_all_actions(folder, stored, names, history)
    pool = read_pool(folder, like.pool, progress) if progress["has_pool"] else None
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


def read_pool(folder: Path, like: Any, progress: Mapping[str, Any]) -> Any:
    from evosweep.engine import orbax_files

    if not isinstance(like, replay.Buffer):
        return orbax_files.read_tree(folder, "pool", like)
    if progress.get(HAS_FRAMES):  # a buffer that has been converted may have more than a new one
        room, _ = orbax_files.read_shape(folder, "pool", "first_of")
        return orbax_files.read_tree(folder, "pool", _with_room(like, room))
    shape = orbax_files.read_shape(folder, "pool", "rows")
    old: dict[str, Any] = {x: getattr(like, x) for x in ("cursor", "size", "reward_scale")}
    old["rows"] = jax.ShapeDtypeStruct(shape, like.rows.dtype, sharding=like.rows.sharding)
    if progress.get("has_row_sources") or not is_format_1(progress):
        old["sources"] = like.waiting
    old = jax.device_get(orbax_files.read_tree(folder, "pool", old))
    buffer = _with_frames(like, old["rows"], old["cursor"], old["size"], old["reward_scale"])
    return jax.device_put(buffer, like.rows.sharding)


def _with_room(like: replay.Buffer, room: int) -> replay.Buffer:
    def resized(x: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((room, *x.shape[1:]), x.dtype, sharding=x.sharding)

    frames, first_of = jax.tree.map(resized, (like.frames, like.first_of))
    return like._replace(frames=frames, first_of=first_of)


def _with_frames(
    like: replay.Buffer, rows: np.ndarray, cursor: np.ndarray, size: np.ndarray, reward_scale: Any
) -> replay.Buffer:
    """A row began with its two observations, and did not say which row came next in its episode.

    So each transition stands alone with two frames, and there is room for all of them.
    """
    like = _with_room(like, max(len(like.first_of), 2 * int(size)))
    new = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like)
    for links in (new.successor, new.predecessor, new.waiting, new.first_of):
        links.fill(replay.NOWHERE)

    oldest_first = (cursor - size + np.arange(int(size))) % len(rows)
    ends = np.cumsum([ring.shape[1] for ring in new.frames])
    for side in (0, 1):
        parts = np.split(rows[:, side * ends[-1] : (side + 1) * ends[-1]], ends[:-1], axis=1)
        for ring, part in zip(new.frames, parts, strict=True):
            ring[side : 2 * size : 2] = part[oldest_first]
    new.rows[:] = rows[:, 2 * ends[-1] :]
    new.seen[oldest_first] = np.arange(2 * size).reshape(-1, 2)
    new.first_of[: 2 * size : 2, 0] = oldest_first
    new.valid[oldest_first] = True
    buffer: replay.Buffer = new._replace(
        cursor=cursor,
        frame_cursor=np.int32(2 * size % len(new.first_of)),
        filled=size,
        size=size,
        reward_scale=reward_scale,
    )
    return buffer
