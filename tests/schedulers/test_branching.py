"""The default scheduler: on curves whose shape is known, and in whole runs."""

import json
import shutil

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from schedulers.building import SQUARE, build
from tiny import first_with_most_members, interrupted, results, stopped, with_defaults

import evosweep
from evosweep.core.learner import Mean
from evosweep.core.scheduler import COST, NEW, SPENT, TRAINED
from evosweep.engine.population import Progress
from evosweep.engine.rows import training_fitness
from evosweep.schedulers import branching


def decisions(fitness_of, population=16, free=1, generations=100, trained=None):
    """The share of the budget at which each was made. The state passes through a checkpoint."""
    scheduler, rng = build("branching", SQUARE, population), np.random.default_rng(0)
    state, points = scheduler.init(rng, free)
    points[0], made = 0.5, {}
    for generation in range(1, generations + 1):
        now, rows = generation / generations, np.arange(len(points))
        fitness = np.broadcast_to(fitness_of(now, points), len(points)).astype(float)
        clock = {SPENT: np.array(now), COST: np.array(1 / generations / population)}
        clock |= {TRAINED: np.full(len(points), trained(now))} if trained else {}
        state, decision = scheduler.update(rng, state | clock, points, fitness, generation)
        progress = Progress(generation, 0, rows, points, fitness, rows, decision, state)
        progress = Progress.from_json(json.loads(json.dumps(progress.to_json())))
        state, points = progress.scheduler_state, progress.decision.points
        if decision.reason:
            made[now] = decision
        else:
            assert decision.parent.tolist() == rows.tolist()
    return made


def sizes(made):
    return [len(decision.parent) for decision in made.values()]


@pytest.mark.parametrize("shape", [lambda t: t, np.sqrt, np.log, lambda t: t**4])
@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_line_that_keeps_improving_stays_alone(shape, noise):
    rng = np.random.default_rng(0)
    assert not decisions(lambda now, _: shape(now) * (1 + rng.normal(0, noise)))


def test_noise_seldom_passes_for_a_stall_though_it_is_asked_about_in_every_generation():
    rng, times = np.random.default_rng(0), np.arange(1, 101) / 100

    def ever_stalls(scores):
        return any(branching.stall(times[:n], scores[:n], scores[0]) for n in range(1, 101))

    rising, level = (
        np.mean([ever_stalls(curve + rng.normal(0, 0.1, 100)) for _ in range(100)])
        for curve in (np.sqrt(times), np.minimum(10 * times, 1))
    )
    assert rising <= 0.05 and level >= 0.85


def test_training_episodes_show_progress_that_is_lost_in_the_noise_of_scoring():
    def noisy(now, points):
        return now + (-1) ** round(100 * now)

    assert decisions(noisy)
    assert not decisions(noisy, trained=lambda now: now if round(100 * now) % 3 else np.nan)
    made = decisions(lambda now, points: points[:, 0], trained=lambda now: 0)
    first, *_, last = list(made.values())[:4]
    assert last.points[0, 0] == first.points[:, 0].max()  # a trial goes by the fitness


def test_the_training_fitness_is_the_goals_metric_with_its_sign():
    counts = np.array([2, 0])
    metrics = {
        "episode_return": Mean(np.array([6, 0]), counts),
        "task.fuel": Mean(np.array([10, 0]), counts),
    }
    np.testing.assert_equal(training_fitness(metrics, "return"), [3, np.nan])
    np.testing.assert_equal(training_fitness(metrics, "-fuel"), [-5, np.nan])
    assert training_fitness({}, "return") is None


def test_on_a_plateau_the_best_values_take_over():
    made = decisions(lambda now, points: min(now, 0.05) * (1 + points[:, 0]))
    (when, first), *_, last = list(made.items())[:4]
    assert (when, first.reason) == (0.2, branching.LEVELLED)
    assert sizes(made)[:4] == [8, 4, 2, 1] and last[0] == pytest.approx(when + 0.3, abs=0.011)
    assert first.points[0].tolist() == [0.5, 0.5] and first.parent.tolist() == [0] * 8
    assert sorted(np.floor(first.points[1:, 0] * 7)) == list(range(7))
    assert last[1].points[0, 0] == first.points[:, 0].max()


@pytest.mark.parametrize("behind", [0, 1e-3])
def test_the_line_stays_to_the_last_round(behind):
    def fitness_of(now, points):
        is_line = points[:, 0] == 0.5
        return min(now, 0.05) - behind * is_line - 1e-2 * (~is_line & (points[:, 0] < 6 / 7))

    made = decisions(fitness_of)
    is_line = [decision.points[0].tolist() == [0.5, 0.5] for decision in made.values()]
    assert list(zip(sizes(made), is_line, strict=True))[:4] == [
        *((size, True) for size in (8, 4, 2)),
        *[(1, False)] * (behind > 0),  # of two that tie, neither is dropped
    ]


@pytest.mark.parametrize("trained", [None, lambda now: -1 / now], ids=["flat", "less exploring"])
def test_a_line_that_stands_still_soon_gets_rivals_with_new_weights_and_a_long_trial(trained):
    made = decisions(lambda now, x: (now > 0.12) * x[:, 0], trained=trained)
    assert list(made)[:4] == pytest.approx([0.1, 0.3, 0.5, 0.7], abs=0.011)
    assert made[0.1].reason == branching.NOT_BEGUN and made[0.1].parent.tolist() == [0] + [NEW] * 7


def test_a_line_does_not_stand_still_while_its_training_episodes_do_better():
    assert not decisions(lambda now, _: 0, trained=lambda now: now)


@pytest.mark.parametrize(("generations", "branches"), [(20, False), (100, True)])
def test_noise_alone_counts_as_no_start_only_after_many_scores(generations, branches):
    made = decisions(lambda now, _: (-1) ** round(generations * now), generations=generations)
    assert [x.reason for x in made.values()][:1] == [branching.NOT_BEGUN] * branches


@pytest.mark.parametrize(("found", "first_cut"), [(0.25, 0.3), (0.45, 0.45)])
def test_nobody_is_dropped_while_all_tie(found, first_cut):
    made = decisions(lambda now, points: (now >= found) * (points[:, 0] > 6 / 7))
    _, *cuts = list(made)[:4]
    assert cuts == pytest.approx(first_cut + np.array([0, 0.2, 0.4]), abs=0.011)
    assert made[cuts[-1]].points[0, 0] > 6 / 7
    assert sizes(decisions(lambda now, _: 0)) == [8]


@pytest.mark.parametrize(("lost", "restarts"), [({1}, [1]), ({9}, []), ({9, 10}, [10])])
def test_only_a_line_that_has_diverged_for_good_is_replaced(lost, restarts):
    made = decisions(lambda now, _: np.nan if round(now * 100) in lost else now)
    anew = [round(when * 100) for when, decision in made.items() if (decision.parent == NEW).all()]
    assert anew == restarts


def test_members_that_cost_nothing_are_always_there():
    assert sizes(decisions(lambda now, x: min(now, 0.05) + x[:, 0] / 1e4, free=4)) == [8, 4, 4]
    made = decisions(lambda now, points: now * (1 + points[:, 0]), free=4)
    assert set(sizes(made)) == {4}
    best = [decision.points[0, 0] for decision in made.values()]
    assert best == sorted(best) and best[-1] > 0.7


scores = st.one_of(st.sampled_from([np.nan, np.inf, 0.0, 0.0, 0.0]), st.floats(-1e6, 1e6))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=30)
@given(st.data(), st.integers(1, 20), st.integers(1, 30))
def test_every_decision_is_sound_whatever_the_fitness(data, population, generations):
    def fitness_of(now, points):
        return data.draw(st.lists(scores, min_size=len(points), max_size=len(points)))

    free = data.draw(st.sampled_from([n for n in (1, 2, 3, 4) if population % n == 0]))
    size = free
    for decision in decisions(fitness_of, population, free, generations).values():
        assert decision.parent.min() >= NEW and decision.parent.max() < size
        size = len(decision.parent)
        assert free <= size <= population and size % free == 0
        assert decision.points.shape == (size, 2) and abs(decision.points - 0.5).max() <= 0.5


# Whole runs


def descent(lr):
    """Gradient descent on x², which diverges for a rate above 1."""
    return evosweep.Learner(
        hyperparameters={"lr": lr},
        init=lambda key, hp: 1.0,
        step=lambda key, x, hp: (x - 2 * hp["lr"] * x, {"env_steps": 1}),
        policy=lambda x: x,
        adopt=lambda _, x: x,
        score=lambda key, x, episodes: jnp.full(episodes, -(x**2)),
    )


def descending(lr, *overrides):
    return [
        *("learner=custom", "learner.factory=schedulers.test_branching.descent"),
        *(f"learner.params.lr={lr}", "space.lr={low:1e-9,high:1e3,scale:log}"),
        *("population=8", "fitness_episodes=1", "eval.every=0", "trackers=[]", *overrides),
    ]


@pytest.mark.parametrize("lr", [1e-9, 1e3])
def test_a_default_that_is_far_off_is_left_for_one_that_learns(lr):
    run = evosweep.train(descending(lr))
    assert run.members["hp.lr"].iloc[0] == pytest.approx(lr)
    assert run.summary["champion"]["return_mean"] > -1e-3
    assert run.summary["training_steps"] == 8 * 30 * 10


@pytest.mark.slow
def test_sac_divides_only_the_updates_of_its_challengers():
    def config(*overrides):
        length = "generations=null", "stop.env_steps=6000", "scoring_share=0.1"
        return with_defaults("sac", *length, *overrides, env="constant")

    whole = evosweep.train(config("run_dir=whole"))
    rows, branched = whole.members, first_with_most_members(whole)
    size = rows.groupby("generation")["member"].transform("size")
    per_step = rows["train.updates"] / rows["train.env_steps"]
    assert per_step.tolist() == (3 / 8 * size.where(rows["member"] == 0, 1)).tolist()
    assert results(interrupted(config("run_dir=run"), branched).path) == results(whole.path)


def test_a_raised_budget_goes_on_and_is_recorded_as_inexact():
    shorter = evosweep.train(descending(1e-9, "generations=20")).members
    longer = evosweep.train(descending(1e-9, "generations=40"))
    attempts = [(x["resumed_from"], x["exact"]) for x in longer.manifest["attempts"]]
    assert attempts == [(0, True), (20, False)]
    assert longer.members.iloc[: len(shorter)].equals(shorter)


def test_without_its_init_policy_it_goes_on_but_not_as_exact():
    source = evosweep.train(descending(0.1, "generations=1", "run_dir=source"))
    stopped(descending(0.1, "init_policy=source", "run_dir=run"), after=2)
    shutil.rmtree(source.path)
    assert [x["exact"] for x in evosweep.resume("run").manifest["attempts"]] == [True, False]


def test_a_budget_of_seconds_starts_a_member_on_each_device():
    run = evosweep.train(descending(0.1, "stop.seconds=0.01", "devices=2"))
    assert run.members.query("generation == 1")["member"].tolist() == [0, 1]


@pytest.mark.slow
def test_until_it_branches_it_is_the_single_run_and_it_resumes_exactly():
    def config(*overrides):
        length = "generations=null", "stop.env_steps=20000", "scoring_share=0.1"
        return with_defaults("ppo", *length, *overrides)

    whole = evosweep.train(config("run_dir=whole"))
    single = evosweep.train(config("scheduler=fixed", "population=1"))
    branched = first_with_most_members(whole)
    alone = whole.members.iloc[: branched - 1]
    assert alone["fitness"].equals(single.members["fitness"].iloc[: branched - 1])
    assert whole.summary["scoring_steps"] <= 0.1 * whole.summary["env_steps"]
    assert results(interrupted(config("run_dir=run"), branched).path) == results(whole.path)
