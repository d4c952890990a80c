"""The memory that XLA plans on each device while members fetch their parents' states."""

import jax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from measuring import print_table

from evosweep.core.axes import POP
from evosweep.engine.generation import fetch

DEVICES = 2, 8, 32
MEMBERS_PER_DEVICE = 8
FLOATS_PER_MB = 2**18


def peak_mb(devices: int) -> float:
    mesh = Mesh(jax.devices("cpu")[:devices], (POP,))
    sharded = jax.shard_map(fetch, mesh=mesh, in_specs=P(POP), out_specs=P(POP), check_vma=False)
    members = devices * MEMBERS_PER_DEVICE
    states = jax.ShapeDtypeStruct((members, FLOATS_PER_MB), "float32")
    parents = jax.ShapeDtypeStruct((members,), "int32")
    plan = jax.jit(sharded).lower(states, parents).compile().memory_analysis()
    sizes = plan.argument_size_in_bytes, plan.output_size_in_bytes, plan.temp_size_in_bytes
    return sum(sizes) / 2**20


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", max(DEVICES))
    print_table(
        f"Inheritance, with {MEMBERS_PER_DEVICE} members of 1 MB on each device",
        ["devices", "the population (MB)", "on each device (MB)"],
        [[count, count * MEMBERS_PER_DEVICE, f"{peak_mb(count):.0f}"] for count in DEVICES],
    )
