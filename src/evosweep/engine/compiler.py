"""What XLA is told about compiling for a CPU. Other devices get its defaults."""

from typing import Any

from jax.sharding import Mesh


def options_for(mesh: Mesh) -> dict[str, Any]:
    if mesh.devices.flat[0].platform != "cpu":
        return {}
    # Level 3 takes up to twice as long to compile, and its code is no faster.
    options: dict[str, Any] = {"xla_backend_optimization_level": 2}
    if mesh.size > 1:
        # The cores are busy as devices, so handing them parts of one operation only costs time.
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return options
