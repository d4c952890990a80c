"""Refuses a population that cannot fit, before any of it is allocated."""

from typing import Any

import jax
import psutil

from evosweep.core.errors import InputError
from evosweep.engine.compiled import PopulationState
from evosweep.engine.devices import Layout


def bytes_per_device(state: PopulationState, layout: Layout) -> tuple[int, int]:
    """What a device holds for the members and for the pool, without a step's working memory.

    Inheritance gathers the whole population next to the device's own part of it.
    """
    members = _size(state.members)
    return members + members // layout.groups, _size(state.pool)


def check_fits(state: PopulationState, layout: Layout) -> None:
    members, pool = bytes_per_device(state, layout)
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        sharing = min(layout.count, jax.local_device_count())
        room = psutil.virtual_memory().total // sharing
    else:
        room = (device.memory_stats() or {}).get("bytes_limit", float("inf"))
    if members + pool > room:
        key, what = (
            ("learner.buffer_size", "the replay buffer")
            if pool > members
            else ("population", "the members")
        )
        raise InputError(
            f"{key}: {what} would take {max(members, pool) / 1e9:,.1f} GB on each of "
            f"{layout.count} device(s), which have {room / 1e9:,.1f} GB each."
        )


def _size(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
