"""Decisions worked by hand, for eight members whose one leader is the last."""

import numpy as np
import pytest
from schedulers.building import LINE, build, replaced

POINTS = np.linspace(0.3, 1, 8)[:, None]
# These changes have a mean of 0 and a variance of 8/7, so the noise is 1.07.
JITTER = np.array([1.0, -1] * 4)


def after(first, second, episodes=(0.0,), **settings):
    """The decision after two generations. `episodes` is added to the second one's fitness."""
    settings = {"protected_fraction": 0} | settings
    scheduler, rng = build("noise_aware", LINE, 8, **settings), np.random.default_rng(0)
    state, _ = scheduler.init(rng, 8)
    state, _ = scheduler.warm_up(rng, state, POINTS, np.array(first, float)[:, None], 1)
    return scheduler.update(rng, state, POINTS, np.array(second)[:, None] + episodes, 2)[1]


@pytest.mark.parametrize(("gain", "heirs"), [(2, []), (4, [0, 1, 2, 3, 4])])
def test_a_narrow_field_is_left_alone_until_its_leader_has_learned(gain, heirs):
    # The leader lies 2 + gain above the first median, against the 5.3 that it takes.
    fitness = np.array([-2, -2, -1, -1, 0, 1, 1.5, 2])
    first = fitness - JITTER
    decision = after(first - np.median(first), fitness + gain)
    assert replaced(decision).tolist() == heirs and set(decision.parent[heirs]) <= {7}


def test_noisy_episodes_hold_selection_back_and_shared_luck_does_not():
    fitness, luck = np.arange(8.0), np.array([50.0, -50])
    assert len(replaced(after(fitness, fitness, luck))) == 7
    assert len(replaced(after(fitness, fitness, JITTER[:, None] * luck))) == 0


def test_a_diverged_member_is_replaced_whatever_holds_the_others_back():
    fitness = np.array([np.nan, 0, 0, 0, 0, 0, 0, 0.1])
    assert after(JITTER, fitness, protected_fraction=0.5).parent.tolist() == [7, *range(1, 8)]


def test_protected_members_stay_and_lend_their_state_to_the_leaders_values():
    fitness = np.arange(8.0)
    decision = after(fitness, fitness, protected_fraction=0.25, graft_probability=1, step=0.01)
    assert replaced(decision).tolist() == [2, 3, 4, 5, 6]
    assert set(decision.parent[2:7]) <= {0, 1} and set(decision.hp_parent[2:7]) == {7}
    # The leader stands at the bound, and no heir lands on it.
    assert ((decision.points[2:7] > 0.96) & (decision.points[2:7] < 1)).all()
