"""A league's ratings and its archive, which both follow from the record."""

import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.sparse.linalg import spsolve

from evosweep.core.game import LEAD
from evosweep.record.policy import leaders
from evosweep.record.reader import Run, since_fork

ANCHOR = 0, 0
"""The random player. The generation of a fixed opponent is 0, and its member its place."""

PLAYER, OPPONENT = ["generation", "member"], ["opponent_generation", "opponent_member"]

_ELO = 400 / np.log(10)
_OUTGROWN = 0.75  # the mean score in all games against it
_MOST_STEPS, _SMALL_STEP = 100, 1e-6


def archived(last: int, size: int) -> list[int]:
    """The generations whose fittest are in the archive: the latest, and others at even intervals.

    The interval only doubles, so a generation that has left never comes back.
    """
    latest, spaced = -(-size // 2), size // 2
    interval = 1
    while spaced and (last - latest) // interval > spaced:
        interval *= 2
    older = range(interval, last - latest + 1, interval) if spaced else ()
    return [*older, *range(max(last - latest, 0) + 1, last + 1)]


def scores(games: pd.DataFrame) -> pd.Series:
    """Each row's result from 0 to 1. The mean lead counts, as a share of the largest in any game.

    Where games are only won, drawn or lost, that is the usual 1, ½ or 0.
    """
    return 0.5 + games[LEAD] / (2 * (games["largest_lead"].max() or 1))


def has_outgrown_anchor(games: pd.DataFrame) -> bool:
    """Whether further games against the random player would only distort the ratings.

    Strong players all beat it about equally, and yet beat each other. No ratings can say both, so
    each new fit would lower those of earlier generations.
    """
    return bool(scores(games)[(games[OPPONENT].to_numpy() == ANCHOR).all(1)].mean() > _OUTGROWN)


def ratings(games: pd.DataFrame) -> pd.Series:
    """By generation and member, on Elo's scale: Bradley and Terry's model, fitted to all games.

    Each row counts one more game as drawn, so that a player who never lost has a finite rating.
    """
    games = games[np.isfinite(games[LEAD])]
    sides = np.vstack([ANCHOR, games[PLAYER].to_numpy(), games[OPPONENT].to_numpy()])
    players, index = np.unique(sides, axis=0, return_inverse=True)
    rows, signs = np.tile(np.arange(len(games)), 2), np.repeat([1.0, -1.0], len(games))
    shape = len(games), len(players)
    design = sparse.csr_array((signs, (rows, index.ravel()[1:])), shape)[:, 1:]
    played = games["games"].to_numpy() + 1
    points = scores(games).to_numpy() * (played - 1) + 0.5

    strength = np.zeros(len(players) - 1)
    damping = 1e-9 * sparse.eye_array(len(strength))  # for players that no game links to the anchor
    for _ in range(_MOST_STEPS if len(games) else 0):  # Newton's method
        expected = special.expit(design @ strength)
        curvature = design.T @ design.multiply((played * expected * (1 - expected))[:, None])
        step = spsolve((curvature + damping).tocsc(), design.T @ (points - played * expected))
        strength += step / max(1, np.abs(step).max() / 2)
        if np.abs(step).max() < _SMALL_STEP:
            break
    named = pd.MultiIndex.from_arrays(list(players.T), names=PLAYER)
    return pd.Series(_ELO * np.append(0, strength), named, name="rating")


def who_beats_whom(run: Run) -> pd.DataFrame | None:
    """The rating of each player of the archive, and its score against those that it has met."""
    games = since_fork(run, run.games)
    if games.empty:
        return None
    generations = archived(int(games["generation"].max()), run.config["league"]["archive"])
    fixed = games[games["opponent"] != ""].drop_duplicates("opponent_member")
    names = {(0, place): name for place, name in fixed[["opponent_member", "opponent"]].values}
    names |= {x: str(x.generation) for x in leaders(run) if x.generation in generations}
    one_way = games[[*PLAYER, *OPPONENT]].assign(score=scores(games)).values.tolist()
    met = {((a, b), (c, d)): score for a, b, c, d, score in one_way}
    met |= {(other, own): 1 - score for (own, other), score in met.items()}
    rated = ratings(games)
    rows = [[rated.get(x, np.nan), *(met.get((x, y), np.nan) for y in names)] for x in names]
    return pd.DataFrame(rows, list(names.values()), ["rating", *names.values()])
