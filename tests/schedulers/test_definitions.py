"""PBT, MF-PBT, CSO and the controls on cases small enough to work out by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from schedulers.building import LINE, MIXED, SQUARE, build, decide, replaced
from scipy import stats

from evosweep.core.errors import InputError
from evosweep.core.space import decode

NAN, INF = np.nan, np.inf


def is_uniform(values, low, high):
    return stats.kstest(values, "uniform", (low, high - low)).pvalue > 1e-3


@pytest.mark.parametrize(
    ("name", "settings", "size", "losers", "winners"),
    [
        ("pbt", {}, 10, 2, 2),
        ("pbt", {}, 2, 1, 1),
        ("pbt", {}, 14, 2, 2),
        ("pbt", {"replace_fraction": 0.29, "parent_fraction": 0.03}, 100, 29, 3),
        ("pb2", {}, 12, 3, 3),
    ],
)
def test_the_worst_take_the_state_of_any_of_the_best(name, settings, size, losers, winners):
    fitness = np.random.default_rng(0).permutation(size)
    parents = set()
    for seed in range(10):
        decision = decide(name, LINE, np.full(size, 0.5), fitness, seed=seed, **settings)
        assert sorted(fitness[replaced(decision)]) == list(range(losers))
        assert_equal(decision.hp_parent, decision.parent)
        parents |= set(fitness[decision.parent[replaced(decision)]])
    assert parents == set(range(size - winners, size))


@pytest.mark.parametrize("name", ["pbt", "pb2"])
def test_truncation_replaces_all_who_diverged_and_leaves_a_lone_member_be(name):
    assert decide(name, LINE, [0.5] * 5, [NAN, INF, -7, -INF, NAN]).parent.tolist() == [2] * 5
    assert decide(name, LINE, [0.5], [1]).points.tolist() == [[0.5]]


def test_pbt_multiplies_the_parent_s_values_within_each_name_s_factor():
    points = np.repeat(np.arange(2000) >= 1000, 4) * 0.5  # only parents are in the middle
    settings = {"resample_probability": 0, "perturb_factors": {"lr": 0.5}}
    decision = decide("pbt", MIXED, points, np.arange(2000), **settings)
    values = decode(MIXED, decision.points[replaced(decision)])
    assert set(values["batch"]) == {2, 8}
    assert is_uniform(values["clip"] / 0.25, 0.8, 1.2)
    assert is_uniform((1 - values["discount"]) / 0.01, 0.8, 1.2)
    assert is_uniform(values["lr"] / 1e-3, 0.5, 1.5)


def test_pbt_draws_a_quarter_of_the_values_anew_each_on_its_own():
    decision = decide("pbt", SQUARE, [0.5] * 20_000, np.arange(10_000), perturb_factor=0)
    points = decision.points[replaced(decision)]
    anew = points != 0.5
    assert anew.mean() == pytest.approx(1 / 4, abs=0.025)
    assert anew.all(axis=1).mean() == pytest.approx(1 / 16, abs=0.02)
    assert is_uniform(points[anew], 0, 1)


def test_random_search_keeps_its_draws_and_fixed_has_none():
    decision = decide("random", LINE, [0.1, 0.9], [NAN, 5])
    assert_equal(decision, ([0, 1], [0, 1], [[0.1], [0.9]], ""))
    assert build("fixed", MIXED, 2).space == {}


#        period 1: members 0 to 7            period 5: members 8 to 15
FITNESS = [80, 70, 60, 50, 40, 30, 20, 10, 5, 15, 25, 28, 35, 38, 39, 75]
POINTS = np.linspace(0.1, 0.7, 16)


def test_mf_pbt_evolves_only_the_fast_members_between_the_slow_period_s_turns():
    decision = decide("mf_pbt", LINE, POINTS, FITNESS, generation=4)
    # 75 beats 40 and 39 beats 30. Both are slower, so they bring their own values.
    assert decision.parent.tolist() == [0, 1, 2, 3, 15, 14, 0, 1, *range(8, 16)]
    assert_equal(decision.hp_parent, decision.parent)
    assert decision.points[[4, 5], 0].tolist() == POINTS[[15, 14]].tolist()
    assert set(np.round(decision.points[[6, 7], 0] / POINTS[:2], 9)) <= {0.8, 1.25}


def test_mf_pbt_gives_a_faster_migrant_the_values_of_the_slow_best():
    decision = decide("mf_pbt", LINE, POINTS, FITNESS, generation=10)
    assert decision.parent.tolist() == [0, 1, 2, 3, 15, 14, 0, 1, 14, 15, 1, 0, 12, 13, 14, 15]
    assert decision.hp_parent[8:12].tolist() == [14, 15, 15, 15]
    assert decision.points[[10, 11], 0].tolist() == [POINTS[15]] * 2


@pytest.mark.parametrize(("head", "parents"), [(40, [4, 15]), (30, [4, 5]), (INF, [4, 5])])
def test_mf_pbt_keeps_the_head_of_the_list_until_it_is_fitter(head, parents):
    decision = decide("mf_pbt", LINE, POINTS, [*FITNESS[:8], *range(7), head])
    assert decision.parent[[4, 5]].tolist() == parents


def test_mf_pbt_lets_a_migrant_into_a_sub_population_that_has_diverged_with_its_own_values():
    fitness = [4, 3, 2, 1, *[NAN] * 4]
    decision = decide("mf_pbt", LINE, POINTS[:8], fitness, generation=2, periods=[1, 2])
    assert decision.parent.tolist() == decision.hp_parent.tolist() == [0, 1, 2, 0, 4, 5, 0, 7]


def test_mf_pbt_passes_over_the_diverged_in_its_first_quarter():
    decision = decide("mf_pbt", LINE, POINTS[:8], [*[NAN] * 7, 1], periods=[1])
    assert decision.parent.tolist() == [0, 1, 2, 3, 4, 7, 7, 7]


def test_mf_pbt_never_resizes_the_population():
    with pytest.raises(InputError, match=r"population: .* a multiple of 8, .* got 12"):
        build("mf_pbt", LINE, 12)


def test_cso_pairs_everyone_at_random_but_for_an_odd_one():
    pairs = set()
    for seed in range(40):
        decision = decide("cso", LINE, [0.5] * 5, range(5), seed=seed)
        losers = replaced(decision)
        assert len({*losers, *decision.parent[losers]}) == 4
        pairs |= set(zip(losers, decision.parent[losers], strict=True))
    assert pairs == {(loser, winner) for winner in range(5) for loser in range(winner)}


def test_cso_moves_the_loser_by_its_velocity():
    space = {f"x{i}": LINE["x"] for i in range(900)}
    scheduler, rng = build("cso", space, 2), np.random.default_rng(0)
    assert not scheduler.init(rng, 2)[0]["velocity"].any()
    # A third each: the winner's pull alone, the loser's inertia alone, and inertia past a bound.
    points = np.repeat([[0.2, 0.5, 1], [0.6, 0.5, 1]], 300, axis=1)
    before = np.repeat([[0, -0.3, 0.5], [0.7, 0.7, 0.7]], 300, axis=1)
    state, decision = scheduler.update(rng, {"velocity": before}, points, np.array([1.0, 2]), 1)

    assert decision.parent.tolist() == [1, 1]
    pulled, drifting, clipped = state["velocity"][0].reshape(3, -1)
    assert is_uniform(pulled, 0, 0.4) and is_uniform(drifting, -0.3, 0)
    assert is_uniform(clipped, 0, 0.5)
    assert_allclose(decision.points[0], [*0.2 + pulled, *0.5 + drifting, *[1] * 300])
    assert_equal(state["velocity"][1], before[1])
