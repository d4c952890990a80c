"""How a generation is compiled for a CPU. Other devices get none of these choices."""

from typing import Any

import jax
from jax.sharding import Mesh

_SMALLEST_BLOCK = 4


def options_for(mesh: Mesh) -> dict[str, Any]:
    if not _is_cpu(mesh):
        return {}
    options: dict[str, Any] = {}
    if not jax.config.read("jax_disable_most_optimizations"):
        # Level 3 takes up to twice as long to compile, and its code is no faster.
        options["xla_backend_optimization_level"] = 2
    if mesh.size > 1:
        # The cores are busy as devices, so handing them parts of one operation only costs time.
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return options


def members_at_once(mesh: Mesh, members: int) -> int:
    """How many of a device's members to train together. Only a few fit into a core's cache.

    The blocks are equal, because a smaller last one would be compiled apart.
    """
    sizes = range(_SMALLEST_BLOCK, members) if _is_cpu(mesh) else ()
    return next((size for size in sizes if members % size == 0), members)


def _is_cpu(mesh: Mesh) -> bool:
    return bool(mesh.devices.flat[0].platform == "cpu")
