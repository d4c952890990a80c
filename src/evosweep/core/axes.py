"""The named axes that a learner runs under, and the few ways in which it talks across them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from evosweep.core.trees import is_key, ravel, select, unravel

T = TypeVar("T")

POP = "pop"  # the mesh axis that holds different members
DATA = "data"  # the mesh axis whose devices share the work of one member
LOCAL = "local"  # the mapped axis of the members on one device
ROWS = "rows"  # that of `Split.map`, unless it goes in turn


def from_all_members(rows: jax.Array) -> jax.Array:
    """Every member's rows, concatenated in member order. The result is the same for them all."""
    on_this_device = jax.lax.all_gather(rows, LOCAL).reshape(-1, *rows.shape[1:])
    return jax.lax.all_gather(on_this_device, POP, tiled=True)


def after(earlier: Any, tree: T) -> T:
    """The same tree, which cannot be used until all of `earlier` is computed.

    CPU devices match their exchanges by the order in which those come. An executable that XLA
    reads from disk has lost that order between a loop and whatever is beside it, so devices take
    the wrong data or wait for ever. Only an order that the data imposes survives. A barrier alone
    imposes none, since XLA drops it after optimizing.
    """
    leaves = [x for x in map(jnp.asarray, jax.tree.leaves(earlier)) if x.size]
    firsts = [jax.random.key_data(x) if is_key(x) else x for x in leaves]
    # Counted, because with `any` one constant could decide it.
    unknown = jnp.array([x.ravel()[0] == 0 for x in firsts], int).sum() % 2 == 0
    same: T = select(unknown, *jax.lax.optimization_barrier((tree, tree)))
    return same


@dataclass(frozen=True)
class Split:
    """Shares one member's work among `size` devices, each of which holds the member's state.

    Results differ from those of one device by rounding alone. With a size of 1 no mesh is needed.
    """

    size: int = 1

    def share(self, rows: Any) -> Any:
        """This device's part of the leading axis. Uneven parts are filled up with the last row."""
        if self.size == 1:
            return rows
        count = _length(rows)
        part = -(-count // self.size)
        indices = jnp.minimum(jax.lax.axis_index(DATA) * part + jnp.arange(part), count - 1)
        return jax.tree.map(lambda x: x[indices], rows)

    def join(self, rows: Any) -> Any:
        """All devices' parts, in order."""
        return rows if self.size == 1 else jax.lax.all_gather(rows, DATA, tiled=True)

    def map(self, function: Callable[..., Any], *rows: Any, sequentially: bool = False) -> Any:
        """Like `jax.vmap(function)(*rows)`, with each device computing its part.

        Args:
            sequentially: One row after another, which takes less memory.
        """
        own = self.share(rows)
        at_once = jax.vmap(function, axis_name=ROWS)
        parts = jax.lax.map(lambda row: function(*row), own) if sequentially else at_once(*own)
        results = self.join(parts)
        return jax.tree.map(lambda x: x[: _length(rows)], results)

    def after(self, earlier: Any, tree: T) -> T:
        """Like `after`, for results of `map` that a loop of exchanges would not wait for."""
        return tree if self.size == 1 else after(earlier, tree)

    def mean(self, tree: Any) -> Any:
        """The mean over the devices of a float tree, such as the gradients of their parts."""
        if self.size == 1:
            return tree
        flat = ravel(tree)  # one exchange, not one per leaf
        if self.size == 2:
            return unravel(tree, jax.lax.pmean(flat, DATA))
        # `pmean` would add in an order that depends on which processes hold the devices, and
        # training amplifies that rounding. So each device averages one slice, in device order.
        slices = jnp.pad(flat, (0, -len(flat) % self.size)).reshape(self.size, -1)
        own = jax.lax.all_to_all(slices, DATA, split_axis=0, concat_axis=0).mean(0)
        return unravel(tree, self.join(own)[: len(flat)])


def _length(rows: Any) -> int:
    return len(jax.tree.leaves(rows)[0])
