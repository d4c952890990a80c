import jax
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from evosweep.core.axes import POP
from evosweep.engine.generation import fetch


def test_parents_are_fetched_without_the_whole_population_on_one_device():
    mesh = Mesh(jax.devices(), (POP,))
    sharded = jax.shard_map(fetch, mesh=mesh, in_specs=P(POP), out_specs=P(POP), check_vma=False)
    rng = np.random.default_rng(0)
    states, parents = rng.random((16, 1000), np.float32), rng.integers(16, size=16)
    compiled = jax.jit(sharded).lower(states, parents).compile()

    np.testing.assert_array_equal(compiled(states, parents), states[parents])
    assert mesh.size == 4 and compiled.memory_analysis().temp_size_in_bytes < states.nbytes
