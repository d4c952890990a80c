import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from evosweep.engine.devices import configure_jax

SIDE = 12
ROOTS = np.random.default_rng(0).normal(size=(2, 3, SIDE, SIDE)).astype("f4")
MATRICES = ROOTS @ ROOTS.mT + SIDE * np.eye(SIDE, dtype="f4")

# Each is written for NumPy and JAX alike, with a result that has no free sign or order.
USES = {
    "cholesky": lambda xp, m: xp.linalg.cholesky(m),
    "solve": lambda xp, m: xp.linalg.solve(m, m[..., :2] ** 2),
    "qr": lambda xp, m: abs(xp.linalg.qr(m[..., :5])[0]),
    "eigh": lambda xp, m: xp.linalg.eigh(m)[0],
    "eig": lambda xp, m: xp.sort(xp.linalg.eigvals(m).real),
    "svd": lambda xp, m: xp.linalg.svd(m, compute_uv=False),
}

CROWDED = """
import jax, jax.numpy as jnp
from jax.sharding import PartitionSpec as P
from evosweep.engine.devices import Layout, configure_jax

configure_jax("auto")

def step(m, _):
    m = m @ m.mT + jnp.eye(24)
    return jnp.linalg.inv(m) + jnp.linalg.cholesky(m), None

def play(m):
    return jax.lax.scan(step, m, length=50)[0]

mesh = Layout(jax.device_count(), 1).mesh()
sharded = jax.shard_map(play, mesh=mesh, in_specs=P("pop"), out_specs=P("pop"), check_vma=False)
jax.jit(sharded)(jnp.zeros((128 * mesh.size, 24, 24))).block_until_ready()
"""


def lapack_ranks(lowered):
    shapes = re.findall(r"@lapack_.* : \(tensor<([\dx]+)xf32>", lowered.as_text())
    return {shape.count("x") + 1 for shape in shapes}


@pytest.mark.parametrize("name", USES)
def test_a_large_batch_is_factorized_one_matrix_at_a_time(name):
    configure_jax("auto")
    lowered = jax.jit(jax.vmap(jax.vmap(lambda m: USES[name](jnp, m)))).lower(MATRICES)
    assert lapack_ranks(lowered) == {2}
    expected = USES[name](np, MATRICES.astype(float))
    assert_allclose(lowered.compile()(MATRICES), expected, rtol=1e-4, atol=1e-4)


def test_a_small_batch_stays_one_call():
    configure_jax("auto")
    assert lapack_ranks(jax.jit(jnp.linalg.cholesky).lower(MATRICES[..., :2, :2])) == {4}


@pytest.mark.slow
def test_batches_on_every_core_at_once_do_not_hang(monkeypatch):
    monkeypatch.delenv("JAX_NUM_CPU_DEVICES")
    subprocess.run([sys.executable, "-c", CROWDED], check=True, timeout=120)


def test_if_jax_renames_its_tables_training_goes_on_with_a_warning(monkeypatch, messages):
    monkeypatch.delattr("jax.interpreters.mlir._platform_specific_lowerings")
    configure_jax("auto")
    assert "may hang on a CPU" in messages.text
