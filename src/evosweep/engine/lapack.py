"""Keeping batches of matrix factorizations from hanging a CPU.

jaxlib shares out a batch of LAPACK calls to XLA's thread pool, and waits for it from a thread of
that same pool. Once all its threads wait, nothing moves again. Physics engines, initializers,
CMA-ES and users' own code all make such batches under `vmap`. So the cure lies where they meet: a
batch that would be shared out is lowered to a loop over its matrices.
"""

import functools
import logging
import math
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from evosweep import process

logger = logging.getLogger(__name__)

_FACTORIZATIONS = (
    *("cholesky", "eig", "eigh", "hessenberg", "householder_product", "lu", "ormqr", "qr"),
    *("schur", "svd", "triangular_solve", "tridiagonal", "tridiagonal_solve"),
)
# jaxlib shares out 200,000 operations or more. No factorization counts as many as 40 n³.
_MOST_CUBES = 5_000


def factorize_sequentially() -> None:
    """Takes effect for all that this process compiles for a CPU from now on."""
    for name in _FACTORIZATIONS:
        try:
            primitive = getattr(jax.lax.linalg, f"{name}_p")
            process.replace_cpu_lowering(primitive, functools.partial(_lowering, primitive))
        except (AttributeError, KeyError):  # JAX has changed inside. Most runs need no cure.
            _warn_once()


@functools.cache
def _warn_once() -> None:
    logger.warning(
        "evosweep cannot change how JAX %s compiles matrix factorizations, so large batches of "
        "them may hang on a CPU. If a run does, use devices=1 or another version of JAX.",
        jax.__version__,
    )


def _lowering(primitive: Primitive, usual: Any) -> Any:
    looped = mlir.lower_fun(functools.partial(_sequentially, primitive), primitive.multiple_results)

    def lower(context: Any, *operands: Any, **params: Any) -> Any:
        batch = _batch_shape(context.avals_in)
        count = math.prod(batch)
        side = max(size for operand in context.avals_in for size in operand.shape[len(batch) :])
        rule = looped if count > 1 and count * side**3 > _MOST_CUBES else usual
        return rule(context, *operands, **params)

    return lower


def _sequentially(primitive: Primitive, *operands: jax.Array, **params: Any) -> Any:
    batch = _batch_shape(operands)
    rows = [x.reshape(-1, *x.shape[len(batch) :]) for x in operands]
    results = jax.lax.map(lambda row: primitive.bind(*row, **params), rows)
    return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), results)


def _batch_shape(operands: Any) -> tuple[int, ...]:
    """All operands begin with it, and at least one goes on with a matrix."""
    return tuple(max((operand.shape for operand in operands), key=len)[:-2])
