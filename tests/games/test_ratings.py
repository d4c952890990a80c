"""Ratings, the archive and the choice of opponents."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evosweep.engine.league import from_the_winner, preference
from evosweep.record.ratings import OPPONENT, PLAYER, archived, has_outgrown_anchor, ratings


def table(*rows):
    """Each row is a generation, its opponent's, the games and the share of them that were won."""
    rows = [(a, 0, b, 0, games, 4 * won - 2, 2) for a, b, games, won in rows]
    return pd.DataFrame(rows, columns=[*PLAYER, *OPPONENT, "games", "lead", "largest_lead"])


def test_one_pairing_gives_elos_difference_with_one_more_game_drawn():
    assert ratings(table((1, 0, 10, 1.0))).tolist() == pytest.approx(
        [0, 400 * np.log10(10.5 / 0.5)]
    )


@given(st.lists(st.floats(-1000, 1000), min_size=1, max_size=6))
def test_ratings_are_found_again_from_the_results_that_they_predict(others):
    true = np.array([0, *others])
    pairs = [(a, b) for a in range(len(true)) for b in range(max(a - 2, 0), a)]
    rows = [(a, b, 10**12, 1 / (1 + 10 ** ((true[b] - true[a]) / 400))) for a, b in pairs]
    assert ratings(table(*rows)).tolist() == pytest.approx(true.tolist(), abs=0.1)


def test_games_that_diverged_count_for_nothing():
    rated = ratings(table((1, 0, 10, 0.5), (2, 1, 10, np.nan), (2, 0, 10, 0.5), (3, 0, 10, np.nan)))
    assert rated.to_dict() == {(0, 0): 0, (1, 0): 0, (2, 0): 0}


@given(st.integers(1, 10_000), st.integers(1, 20))
def test_the_archive_is_bounded_and_takes_in_only_the_newest(last, size):
    now, before = archived(last, size), archived(last - 1, size)
    assert set(now) - set(before) == {last} and now == sorted(set(now))
    assert min(last, size // 2) <= len(now) <= size
    assert size < 4 or now[0] <= last / 2 + 1


def test_opponents_are_preferred_by_the_square_of_what_is_lost_to_them():
    assert preference(np.array([0, 0.5, 1])) * 1.31 == pytest.approx([1.02, 0.27, 0.02])


def test_the_latest_wins_a_tournament_unless_it_is_clearly_behind():
    leads = {1: -0.5, 2: 0.0, 3: -0.2, 4: -0.4, 5: np.nan}
    entrants = [
        {"generation": generation, "worst_lead": lead, "worst_lead_stderr": 0.1}
        for generation, lead in leads.items()
    ]
    assert [x["generation"] for x in from_the_winner(entrants)] == [3, 2, 4, 1, 5]


def test_players_that_no_game_links_to_the_anchor_are_rated_among_themselves():
    rated = ratings(table((1, 0, 10, 0.5), (3, 2, 10, 1.0)))
    assert rated[3, 0] - rated[2, 0] == pytest.approx(400 * np.log10(21))


def test_the_random_player_is_outgrown_by_the_mean_of_all_games_against_it():
    rows = (1, 0, 10, 0.5), (2, 0, 10, 0.9), (2, 1, 10, 1.0), (3, 0, 10, 0.9)
    assert [has_outgrown_anchor(table(*rows[:count])) for count in (3, 4)] == [False, True]
