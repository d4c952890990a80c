"""A device's share of the members, and how states get from one device to another.

All of this is traced inside the `shard_map` over the population.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from evosweep.core.axes import LOCAL, POP
from evosweep.core.trees import select, take


def local_members(population: int) -> jax.Array:
    count = population // jax.lax.axis_size(POP)
    return jax.lax.axis_index(POP) * count + jnp.arange(count)


def from_all_devices(tree: Any) -> Any:
    return jax.tree.map(lambda x: jax.lax.all_gather(x, POP, tiled=True), tree)


def from_device_before(tree: Any) -> Any:
    devices = jax.lax.axis_size(POP)
    return jax.lax.ppermute(tree, POP, [(i, (i + 1) % devices) for i in range(devices)])


def fetch(share: Any, wanted: jax.Array) -> Any:
    """The states of the `wanted` members, on whichever devices they are.

    The shares pass around a ring, so that no device ever holds the whole population.
    """
    devices = jax.lax.axis_size(POP)
    owner, row = jnp.divmod(wanted, len(wanted))

    def pass_on(hops: jax.Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        visiting, found = from_device_before(carry[0]), carry[1]
        is_here = owner == (jax.lax.axis_index(POP) - hops) % devices
        return visiting, jax.vmap(select)(is_here, take(visiting, row), found)

    if not jax.tree.leaves(share) or devices == 1:
        return take(share, row)
    return jax.lax.fori_loop(1, devices, pass_on, (share, take(share, row)))[1]


def map_in_blocks(function: Callable[..., Any], *rows: Any, at_once: Callable[[int], int]) -> Any:
    """Like `jax.vmap(function)(*rows)`, in blocks of the size that `at_once` gives."""
    count = len(jax.tree.leaves(rows)[0])
    if (size := at_once(count)) == count:
        return jax.vmap(function, axis_name=LOCAL)(*rows)
    # The `batch_size` of `lax.map` fails on an empty array, of which MuJoCo's states have many.
    blocks = jax.tree.map(lambda x: x.reshape(count // size, size, *x.shape[1:]), rows)
    results = jax.lax.map(lambda block: jax.vmap(function)(*block), blocks)
    return jax.tree.map(lambda x: x.reshape(count, *x.shape[2:]), results)
