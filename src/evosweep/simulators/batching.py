"""Calling Python from compiled code, with one call for all that `vmap` has batched."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.experimental.buffer_callback import buffer_callback


def on_host(function: Callable[..., Sequence[Any]], like: Sequence[Any], *args: Any) -> list[Any]:
    """The arrays that the function makes of NumPy arrays, which it must neither keep nor change.

    It must not raise: other devices would wait for this one until XLA aborts the process.
    """
    if not shares_memory():
        return list(
            jax.pure_callback(lambda *x: list(function(*jax.device_get(x))), list(like), *args)
        )

    # Unlike `pure_callback`, this copies nothing and needs none of XLA's threads, which are busy.
    def fill(_: Any, out: Sequence[Any], *args: Any) -> None:
        for buffer, result in zip(out, function(*jax.tree.map(np.asarray, args)), strict=True):
            np.asarray(buffer)[...] = result

    return list(buffer_callback(fill, list(like))(*args))


def shares_memory() -> bool:
    return jax.default_backend() == "cpu"


def as_one_batch(function: Callable[..., Any]) -> Callable[..., Any]:
    """For one example, from a function of a batch. Any nest of `vmap` becomes one call of it."""
    batched = custom_vmap(function)

    @batched.def_vmap
    def merge_axes(size: int, is_mapped: Any, *args: Any) -> tuple[Any, Any]:
        args = jax.tree.map(lambda x, mapped: _along(size, x, mapped), args, tuple(is_mapped))
        results = batched(*jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), args))
        results = jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    def single(*args: Any) -> Any:
        results = batched(*jax.tree.map(lambda x: jnp.asarray(x)[None], args))
        return jax.tree.map(lambda x: x[0], results)

    return single


def in_turns(function: Callable[..., Any], room: int | None) -> Callable[..., Any]:
    """The same function, of which any nest of `vmap` runs at most `room` examples at a time.

    Its arguments count as mapped wherever something that it closes over is. So members that are
    given the same key each begin an episode of their own, and do not share one.
    """

    def call(*args: Any) -> Any:
        traced, like = jax.make_jaxpr(function, return_shape=True)(*args)
        explicit = _limited(lambda seen, args: jax.core.eval_jaxpr(traced.jaxpr, seen, *args), room)
        results = explicit(list(traced.consts), jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(like), results)

    return call


def _limited(function: Callable[[list, list], list], room: int | None) -> Any:
    limited = custom_vmap(function)

    @limited.def_vmap
    def in_blocks(size: int, is_mapped: Any, seen: list, args: list) -> tuple[list, list[bool]]:
        at_once = min(size, room or size)

        def mapped(seen: list, args: list) -> list:
            def run(row: tuple[list, list]) -> list:
                own, args = row
                return function(
                    [x if y is None else y for x, y in zip(seen, own, strict=True)], args
                )

            own = [x if is_own else None for x, is_own in zip(seen, is_mapped[0], strict=True)]
            args = [_along(size, *each) for each in zip(args, is_mapped[1], strict=True)]
            if at_once == size:
                return jax.vmap(run)((own, args))
            return list(jax.lax.map(run, (own, args), batch_size=at_once))

        results = _limited(mapped, room and room // at_once)(seen, args)
        return results, [True] * len(results)

    return limited


def _along(size: int, x: jax.Array, is_mapped: bool) -> jax.Array:
    return x if is_mapped else jnp.broadcast_to(x, (size, *jnp.shape(x)))
