"""Each warning appears on a run built to deserve it, and not on its nearest innocent twin."""

import numpy as np
import pytest
from analysis.records import write_run

from evosweep.analysis.diagnostics import diagnose
from evosweep.record.reader import load_run

SHAPE = (40, 8)
SURVIVORS = np.indices(SHAPE)[1]
RANKED = 10.0 * SURVIVORS
SPREAD = np.broadcast_to(np.geomspace(5e-4, 2e-2, 8), SHAPE)


@pytest.fixture
def flags(tmp_path):
    def of(fitness=RANKED, **arguments):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        return dict(diagnose(load_run(write_run(folder, fitness=fitness, **arguments))))

    return of


def ending_at(values, start=SPREAD):
    return {"hp.lr": np.where(np.arange(40)[:, None] < 25, start, values)}


def test_a_healthy_run_has_no_flags(flags):
    assert flags() == {}


@pytest.mark.parametrize(("bound", "side"), [(1e-4, "lower"), (1e-1, "upper")])
def test_stuck_at_a_bound(flags, bound, side):
    columns = ending_at([bound] * 6 + [1e-3, 1e-2])
    text = flags(columns=columns)["stuck at a bound"]
    assert f"75% of the values of lr were at or near its {side} bound, {bound}" in text
    assert flags(columns=ending_at([bound] * 3 + [1e-3] * 5)) == {}


def test_nearness_to_a_bound_is_on_the_range_s_own_scale(flags):
    # 0.003 is within 3% of the lower bound on a linear scale, but mid-range on this one.
    assert "stuck at a bound" not in flags(columns=ending_at(0.003))


def test_stuck_at_the_end_of_a_list_of_choices(flags):
    columns = ending_at([3] * 7 + [1], start=1 + SURVIVORS % 3)
    assert "stuck at a bound" in flags(columns=columns, space={"lr": {"choices": [1, 2, 3]}})
    assert flags(columns=columns, space={"lr": {"choices": [1, 2, 3, 4]}}) == {}


def test_diversity_gone(flags):
    assert list(flags(columns=ending_at(np.linspace(0.003, 0.0031, 8)))) == ["diversity gone"]


def test_members_that_never_differed_lost_no_diversity(flags):
    assert flags(columns={"hp.lr": 0.1}, parents=SURVIVORS) == {}
    replayed = np.geomspace(0.1, 1e-4, 40)[:, None]
    assert flags(columns={"hp.lr": replayed}, parents=SURVIVORS) == {}


def test_diverged_members(flags):
    fitness = RANKED.copy()
    fitness[[2, 2, 30], [0, 1, 0]] = np.nan, np.inf, -np.inf
    assert "3 times, in generations 3 and 31" in flags(fitness)["diverged members"]


def test_diverged_candidates(flags):
    candidates = {"generation": [1, 2], "fitness": [1.0, np.nan]}
    assert list(flags(candidates=candidates)) == ["diverged candidates"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("differences", "noisy"), [(3, True), (30, False)])
def test_noise_against_differences(flags, seed, differences, noisy):
    skill = differences * (np.arange(8) - 3.5) / np.arange(8).std()
    fitness = skill + np.random.default_rng(seed).normal(0, 10, SHAPE)
    # The champion has 16 episodes to a fitness's 4, and so half its standard error.
    found = flags(fitness, parents=SURVIVORS, stderr=5.0)
    assert list(found) == ["noisy fitness"] * noisy
    assert not noisy or "a standard error of 10," in found["noisy fitness"]


def test_noise_that_all_members_share_is_harmless(flags):
    noise = np.random.default_rng(0).normal(0, 100, (40, 1))
    assert flags(RANKED + noise, parents=SURVIVORS, stderr=50.0) == {}


def test_members_that_really_change_are_not_noise(flags):
    assert flags(np.random.default_rng(0).normal(0, 10, SHAPE), stderr=0.1) == {}


def test_noise_is_found_before_there_is_a_champion(flags):
    fitness = np.random.default_rng(0).normal(0, 10, SHAPE)
    assert list(flags(fitness, status="interrupted")) == ["noisy fitness"]


def test_tied_fitness(flags):
    assert list(flags(np.minimum(RANKED + 480, 500))) == ["tied fitness"]


@pytest.mark.parametrize(("takes_off", "collapsed"), [(20, True), (0, False)])
def test_a_family_tree_that_collapsed_before_anything_was_learned(flags, takes_off, collapsed):
    parents = SURVIVORS.copy()
    parents[4, :4], parents[9, 4:] = 7, 0  # the second half takes from the heirs of member 7
    gained = 100.0 * np.maximum(np.arange(40) - takes_off, 0)[:, None]
    text = flags(RANKED + gained, parents=parents).get("collapsed family tree", "")
    assert text.startswith("From generation 10 on") == collapsed
    parents[9, 4] = 4
    assert flags(RANKED + gained, parents=parents) == {}
