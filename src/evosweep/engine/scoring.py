"""Scoring in rounds, which ends as soon as the order of the members is clear."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from evosweep.core.learner import Episodes
from evosweep.core.ranking import best, scores_of
from evosweep.core.trees import take

_NOISE_SHARE = 0.25  # of the variance between the members' means, below which their order is clear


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
    """Whether the means of the first episodes differ by far more than their noise, or have none.

    What an episode gives to all members alike is no noise: it cannot change their order.
    """
    rows, columns = jnp.isfinite(scores).all(1), jnp.arange(scores.shape[1]) < played
    relative = scores - scores.mean(0, where=rows[:, None])
    members = rows.sum()
    noise = relative.var(1, ddof=1, where=columns).sum(where=rows) / (members - 1) / played
    return noise <= _NOISE_SHARE * relative.mean(1, where=columns).var(ddof=1, where=rows)
