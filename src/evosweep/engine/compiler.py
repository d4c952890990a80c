"""How a generation is compiled, for speed and as `numerics` ask."""

import ctypes
import os
import re
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh

from evosweep.core.plan import Numerics

SMALLEST_BLOCK = 4
_DETERMINISTIC = "xla_gpu_deterministic_ops"


def jit(function: Callable[..., Any], mesh: Mesh, numerics: Numerics, **options: Any) -> Any:
    """`jax.jit` with these choices, which leave the rest of the process as it is."""
    if numerics.matmul_precision:
        function = jax.default_matmul_precision(numerics.matmul_precision)(function)
    return jax.jit(function, compiler_options=options_for(mesh, numerics), **options)


def describe(platform: str, numerics: Numerics) -> dict[str, Any]:
    """What holds for code from `jit`, for the record. The user's XLA_FLAGS count too."""
    flag = re.search(rf"--{_DETERMINISTIC}(=true|=1)?(\s|$)", os.environ.get("XLA_FLAGS", ""), re.I)
    usual = jax.config.values["jax_default_matmul_precision"]
    return {
        "default_matmul_precision": numerics.matmul_precision or usual,
        "deterministic": platform != "gpu" or numerics.deterministic or bool(flag),
    }


def options_for(mesh: Mesh, numerics: Numerics) -> dict[str, Any]:
    if not _is_cpu(mesh):
        # A GPU otherwise adds in any order, and times several kernels to choose among them.
        is_gpu = mesh.devices.flat[0].platform == "gpu"
        return {_DETERMINISTIC: True} if is_gpu and numerics.deterministic else {}
    options: dict[str, Any] = {}
    if not jax.config.read("jax_disable_most_optimizations"):
        # Level 3 takes up to twice as long to compile, and its code is no faster.
        options["xla_backend_optimization_level"] = 2
    # Handing other cores parts of one small operation costs time, even where they are idle.
    options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return options


def release_memory() -> None:
    """glibc keeps what compiling or saving has freed, and takes large arrays from elsewhere."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def members_at_once(mesh: Mesh, members: int, fewest: int = SMALLEST_BLOCK) -> int:
    """How many of a device's members to train together. Only a few fit into a core's cache.

    The blocks are equal, because a smaller last one would be compiled apart.
    """
    sizes = range(fewest, members) if _is_cpu(mesh) else ()
    return next((size for size in sizes if members % size == 0), members)


def _is_cpu(mesh: Mesh) -> bool:
    return bool(mesh.devices.flat[0].platform == "cpu")
