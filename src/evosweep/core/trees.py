"""Small operations on pytrees."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp


def select(condition: jax.Array, if_true: Any, if_false: Any) -> Any:
    """One of two trees, by a scalar condition. NaN in the other one does not leak."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda x: x[index], tree)


def stack(trees: Any) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def ravel(tree: Any) -> jax.Array:
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])


def unravel(like: Any, flat: jax.Array) -> Any:
    """The inverse of `ravel`. `like` need hold only shapes and dtypes."""
    leaves, structure = jax.tree.flatten(like)
    parts = jnp.split(flat, list(itertools.accumulate(leaf.size for leaf in leaves[:-1])))
    shaped = [
        x.reshape(leaf.shape).astype(leaf.dtype) for x, leaf in zip(parts, leaves, strict=True)
    ]
    return jax.tree.unflatten(structure, shaped)


def is_key(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jax.dtypes.prng_key))


def tiled(tree: Any, count: int) -> Any:
    return jax.tree.map(lambda x: jnp.stack([x] * count), tree)


def widened(tree: Any, first: Any, second: Any) -> Any:
    """In dtypes that hold both others': environments often reset a float field to a plain 0."""

    def widen(leaf: Any, a: Any, b: Any) -> Any:
        return leaf if is_key(b) else jnp.asarray(leaf, jnp.result_type(a, b))

    return jax.tree.map(widen, tree, first, second)


def all_finite(tree: Any) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)], bool).all()


def by_path(tree: Any) -> dict[str, Any]:
    """The leaves under names such as `network/layer_0/kernel`, as files store them."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def from_paths(like: Any, leaves: dict[str, Any]) -> Any:
    """The inverse of `by_path`."""
    return jax.tree.unflatten(jax.tree.structure(like), [leaves[name] for name in by_path(like)])
