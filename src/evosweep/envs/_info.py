"""The metrics among all that another library's environment reports of a step."""

import numbers
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.nested import flatten


def scalars(info: Any, without: Collection[str] = ()) -> dict[str, Any]:
    """Its single numbers. Those of a nested dictionary are named `outer/inner`.

    Args:
        without: The entries that are the library's own bookkeeping.
    """
    if not isinstance(info, Mapping):
        return {}
    kept = {name: value for name, value in info.items() if name not in without}
    return {name: value for name, value in flatten(kept, "/").items() if is_scalar(value)}


def is_scalar(value: Any) -> bool:
    """Whether it is one real number or truth value, or the abstract form of one."""
    if not isinstance(value, jax.Array | jax.ShapeDtypeStruct | np.ndarray | np.generic):
        return isinstance(value, numbers.Real)
    kinds = jnp.floating, jnp.integer, jnp.bool_
    return value.size == 1 and any(jnp.issubdtype(value.dtype, kind) for kind in kinds)
