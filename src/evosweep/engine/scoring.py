"""Scoring in rounds, which ends as soon as the order of the members is clear."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from evosweep.core.learner import Episodes
from evosweep.core.ranking import best, best_first, scores_of
from evosweep.core.trees import take

_NOISE_SHARE = 0.25  # of the variance between the members' means, below which their order is clear
_FAR = 3  # standard errors of a mean


def in_rounds(
    key: jax.Array, play_round: Callable[[jax.Array], Episodes], rounds: int, to_beat: jax.Array
) -> tuple[Episodes, jax.Array]:
    """All members play the same episodes, so that each fitness stays a plain mean.

    Args:
        play_round: Gives episodes of shape `[members, contenders, episodes of a round]`.
        to_beat: The run's best fitness so far. A higher one always rests on all the episodes,
            because a stopping rule may take it at its word.

    Returns:
        The episodes of all rounds, with zeros for those that were not played, and how many were.
    """
    like = jax.eval_shape(play_round, key)
    size = like.returns.shape[-1]

    def is_open(carry: tuple[Episodes, jax.Array]) -> jax.Array:
        scores, played = scores_of(carry[0]), carry[1]
        fittest = jax.vmap(take)(scores, jax.vmap(best)(scores.sum(-1)))
        is_new_best = (fittest.sum(-1) / played > to_beat).any()
        is_settled = (played > 0) & order_is_clear(fittest, played) & ~is_new_best
        return (played < rounds * size) & ~is_settled

    def play(carry: tuple[Episodes, jax.Array]) -> tuple[Episodes, jax.Array]:
        so_far, played = carry
        new = play_round(jax.random.fold_in(key, played))
        write = lambda x, part: jax.lax.dynamic_update_slice_in_dim(x, part, played, -1)  # noqa: E731
        return jax.tree.map(write, so_far, new), played + size

    empty = jax.tree.map(lambda x: jnp.zeros((*x.shape[:-1], rounds * size), x.dtype), like)
    return jax.lax.while_loop(is_open, play, (empty, jnp.int32(0)))


def order_is_clear(scores: jax.Array, played: jax.Array) -> jax.Array:
    """Whether the means of the first episodes differ by far more than their noise.

    That must hold among all members, and also within every leading group that is far ahead of the
    rest: those who lag would otherwise make up all the difference. Members that tie have no order.
    """
    counts = jnp.arange(scores.shape[1]) < played
    means = scores.mean(1, where=counts)
    order, finite = best_first(means), jnp.isfinite(means).sum()
    behind = scores[order[0]] - scores[order]
    lag = behind.mean(1, where=counts)

    # Entry k is about the best k + 1. What an episode gives to them all alike is no noise.
    size = jnp.arange(1, len(scores) + 1)
    spread = _running_variance(lag[:, None])[:, 0]
    noise = _running_variance(behind - lag[:, None]).sum(1, where=counts) / (played - 1) / played
    gap = jnp.diff(lag, append=jnp.inf)
    is_apart = (size > 1) & (size < finite) & (gap > lag + _FAR * jnp.sqrt(noise))
    is_group = is_apart | (size == finite)
    return (finite > 1) & (noise < _NOISE_SHARE * spread).all(where=is_group)


def _running_variance(rows: jax.Array) -> jax.Array:
    """The sample variance of the first row, of the first two, and so on."""
    size = jnp.arange(1, len(rows) + 1)[:, None]
    squares = jnp.cumsum(rows**2, 0) - jnp.cumsum(rows, 0) ** 2 / size
    return jnp.maximum(squares, 0) / jnp.maximum(size - 1, 1)
