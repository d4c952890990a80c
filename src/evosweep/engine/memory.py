"""Refuses a population that cannot fit, before any of it is allocated."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import psutil

from evosweep.core.errors import InputError
from evosweep.engine.devices import Layout
from evosweep.engine.generation import PopulationState


def bytes_per_device(state: PopulationState, layout: Layout) -> tuple[int, int]:
    """What a device holds for the members and for the pool, without a step's working memory.

    In inheritance it holds its own share, their parents, and a share that is passing through.
    """
    share = _size(state.members) // layout.groups
    return share * min(layout.groups + 1, 3), _size(state.pool)


def check_fits(state: PopulationState, layout: Layout) -> None:
    members, pool = bytes_per_device(state, layout)
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        sharing = min(layout.count, jax.local_device_count())
        room = min([psutil.virtual_memory().total, *cgroup_limits()]) // sharing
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


def cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """The bytes that Linux allows this process's control group and each group above it.

    That is how Slurm and containers keep a job to a part of its node's memory.
    """
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers:  # cgroup v2
            mount, file = "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, file = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # hidden from a container, or `max`
                yield int((root / mount / folder / file).read_text())


def _size(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
