"""Which devices a run uses, how it lays its members out on them, and whether they fit."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
import psutil
from jax.sharding import Mesh

from evosweep import process
from evosweep.core.axes import DATA, POP
from evosweep.core.errors import InputError
from evosweep.engine import cache, hosts, lapack
from evosweep.engine.generation import PopulationState
from evosweep.workers.cgroups import memory_limits
from evosweep.workers.shares import cores

MAX_VIRTUAL_DEVICES = 1024

DeviceCount = int | Literal["auto"]


@dataclass(frozen=True)
class Layout:
    """`groups` sets of `per_member` devices. Each set trains an equal part of the population.

    Attributes:
        is_split: Whether a member's devices share its work. Otherwise each does all of it.
    """

    groups: int
    per_member: int
    is_split: bool = True

    @property
    def split(self) -> int:
        return self.per_member if self.is_split else 1

    @property
    def count(self) -> int:
        return self.groups * self.per_member

    def mesh(self) -> Mesh:
        """An equal number of devices from each process, a member's next to each other."""
        processes = jax.process_count()
        each = self.count // processes
        devices = np.array([jax.local_devices(index)[:each] for index in range(processes)])
        return Mesh(devices.reshape(self.groups, self.per_member), (POP, DATA))

    def describe(self) -> dict[str, Any]:
        device = jax.devices()[0]
        return {
            "platform": device.platform,
            "kind": device.device_kind,
            "count": self.count,
            "per_member": self.per_member,
            "processes": jax.process_count(),
        }


def numerics() -> dict[str, Any]:
    """The settings, besides the config and the devices, on which the computed numbers depend."""
    settings = ("enable_x64", "default_matmul_precision", "threefry_partitionable")
    flags = os.environ.get("XLA_FLAGS", "").split()
    return {
        **{name: jax.config.values[f"jax_{name}"] for name in settings},
        "optimized": not jax.config.values["jax_disable_most_optimizations"],
        "xla_flags": sorted(flag for flag in flags if "device_count" not in flag),
        "cpu_features": np.show_config(mode="dicts")["SIMD Extensions"].get("found", []),
    }


def configure_jax(devices: DeviceCount) -> None:
    """Readies JAX for compiling an environment or a learner. Call it before any user's code.

    Each CPU core becomes a device and the compilation cache is turned on, unless the user chose.
    The number of devices is fixed by JAX's first computation, so later calls leave it alone.
    """
    lapack.factorize_sequentially()
    cache.use_cache()
    wanted = 1 if devices == "auto" else min(devices // hosts.count(), MAX_VIRTUAL_DEVICES)
    process.start_jax(cpu_devices=None if _user_chose_cpu_devices() else max(wanted, len(cores())))


def idle_cores() -> int:
    """How many cores are no device, because JAX had started before `configure_jax`."""
    started_alone = jax.default_backend() == "cpu" and jax.local_device_count() == 1
    return len(cores()) - 1 if started_alone and not _user_chose_cpu_devices() else 0


def _user_chose_cpu_devices() -> bool:
    flagged = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    return flagged or jax.config.values["jax_num_cpu_devices"] > 0


def choose_layout(
    devices: DeviceCount,
    per_member: DeviceCount,
    *,
    available: int,
    population: int,
    batches: Mapping[str, int],
    uses_idle_devices: bool,
    processes: int = 1,
    is_exact: bool = True,
) -> Layout:
    """The layout with the most devices that fits. A population is never resized to suit them.

    Args:
        batches: The learner's sizes, by setting, that a member's devices must divide.
        uses_idle_devices: Whether `per_member="auto"` may be more than 1.
        processes: How many there are. Each gives the same number of devices.
        is_exact: Whether the user chose the size. If a scheduler did, `devices` is only the most.
    """
    if devices != "auto" and devices > available:
        raise InputError(
            f"devices: {devices} were asked for, but JAX has {available}. On a CPU that number is "
            "fixed by JAX's first computation, or by JAX_NUM_CPU_DEVICES."
        )
    if not is_exact:
        # Idle cores share a member's work only if they are asked for, as with a named scheduler.
        splits = devices != "auto" or processes > 1 or jax.default_backend() != "cpu"
        most = available if devices == "auto" else devices
        fitting = _layouts(per_member, most, population, batches, uses_idle_devices or splits)
        fitting = [layout for layout in fitting if layout.count % processes == 0]
        return max(fitting, key=_use, default=Layout(1, processes, is_split=False))

    if per_member != "auto":
        _check_per_member(per_member, devices, available, batches)
    fitting = _layouts(per_member, available, population, batches, uses_idle_devices)
    fitting = [layout for layout in fitting if devices in ("auto", layout.count)]
    if fitting and not (fitting := [one for one in fitting if one.count % processes == 0]):
        raise InputError(
            f"devices: no number of them both suits devices={devices} and population={population}, "
            f"and is shared equally by {processes} processes."
        )
    if not fitting:
        shared = ", ".join(f"learner.{name}={size}" for name, size in batches.items())
        raise InputError(
            f"devices: {devices} do not divide population={population}"
            + (f" at devices_per_member={per_member}" if per_member not in ("auto", 1) else "")
            + (f" and each member's {shared}" if uses_idle_devices else "")
            + ". Change either, or use devices=auto."
        )
    return max(fitting, key=_use)


def _layouts(
    per_member: DeviceCount,
    available: int,
    population: int,
    batches: Mapping[str, int],
    uses_idle_devices: bool,
) -> list[Layout]:
    if per_member == "auto":
        common = math.gcd(*batches.values()) if uses_idle_devices and batches else 1
        sizes = [size for size in range(1, available + 1) if common % size == 0]
    else:
        _check_per_member(per_member, "auto", available, batches)
        sizes = [per_member]
    return [
        Layout(groups, size)
        for size in sizes
        for groups in range(1, available // size + 1)
        if population % groups == 0
    ]


def _use(layout: Layout) -> tuple[int, int]:
    return layout.count, layout.groups


def _check_per_member(
    per_member: int, devices: DeviceCount, available: int, batches: Mapping[str, int]
) -> None:
    if per_member > available or (devices != "auto" and devices % per_member):
        total = f"the {available} that JAX has" if devices == "auto" else f"devices={devices}"
        raise InputError(f"devices_per_member: {per_member} does not fit into {total}.")
    if per_member > 1 and not batches:
        raise InputError("devices_per_member: this learner cannot split a member's work.")
    for name, size in batches.items():
        if size % per_member:
            raise InputError(
                f"devices_per_member: {per_member} does not divide learner.{name} ({size})."
            )


# Refusing a population that cannot fit, before any of it is allocated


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
        room = min([psutil.virtual_memory().total, *memory_limits()]) // sharing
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
