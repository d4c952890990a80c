"""Constraints: how they rank members, and what a run makes of them."""

import math
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from schedulers.building import LINE, build
from tiny import interrupted, results, tiny

import evosweep
from evosweep.cli.main import main
from evosweep.core.constraints import NONE_KEPT, Limit, violation_of
from evosweep.core.learner import Episodes
from evosweep.core.ranking import merit
from evosweep.core.scheduler import VIOLATION, first_points
from evosweep.engine.race import race_within
from evosweep.record.policy import Entry

slow = pytest.mark.slow

FITNESS = st.sampled_from([math.nan, -math.inf, -1e9, -3.0, 0.0, 1e-6, 2.0, 2.0, 1e9])
VIOLATIONS = st.sampled_from([0.0, 0.0, 1e-9, 0.5, 7.0, math.inf])


@given(st.lists(st.tuples(FITNESS, VIOLATIONS), min_size=1, max_size=8))
def test_members_rank_by_violation_and_then_by_fitness(members):
    fitness, violation = np.array(members).T
    merits, is_sound = merit(fitness, violation), np.isfinite(fitness)
    assert (np.isfinite(merits) == is_sound).all()
    assert (merits == fitness)[is_sound & (violation == 0)].all()
    sound = [((-v, f), x) for (f, v), x in zip(members, merits, strict=True) if math.isfinite(f)]
    assert all((a > b) == (x > y) for a, x in sound for b, y in sound)


def test_a_large_fitness_keeps_that_order_in_32_bits():
    merits = merit(jnp.full(3, 1e9), jnp.array([2.0, 0, 1]))
    assert merits[1] > merits[2] > merits[0]


def test_a_violation_adds_each_means_excess_as_a_share_of_its_bound():
    metrics = {"a/b": np.array([[1.0, 5], [2, 2], [np.nan, 0]]), "c": np.full((3, 2), -0.25)}
    episodes = Episodes(np.array([[0.0, 2], [4, 4], [4, 4]]), metrics=metrics)
    limits = {"a_b": Limit(max=2), "return": Limit(min=4, max=9)}
    assert violation_of(limits, episodes).tolist() == [1 / 2 + 3 / 4, 0, math.inf]
    assert violation_of({"c": Limit(min=0)}, episodes).tolist() == [0.25] * 3
    assert violation_of({"a_b": Limit(max=4)}, episodes, errors=1)[0] == (3 + 2 - 4) / 4
    assert Limit(max=0.1).excess(np.array(float(np.float32(0.1)))) == 0


def raced(*policies):
    """Each is a return, a mean cost, and by how much its episodes' costs lie above and below."""

    def play(entry, number):
        returned, cost, scatter = policies[entry.member]
        return Episodes(np.full(2, returned), metrics={"cost": cost + np.array([1, -1]) * scatter})

    entries = [Entry(1, member) for member in range(len(policies))]
    rows = race_within({"cost": Limit(max=10)}, entries, play)
    return [(row["member"], row["keeps_constraints"]) for row in rows]


def test_the_race_prefers_those_who_keep_a_constraint_beyond_doubt():
    """Of 16 episodes, three standard errors are 0.77 times the scatter."""
    order = raced((9, 11, 0), (8, 9.9, 1), (7, 9.5, 1), (1, 0, 1), (5, 9, 1), (6, 10.1, 0))
    assert order == [(4, True), (3, True), (2, True), (1, True), (5, False), (0, False)]


def test_the_noise_aware_scheduler_replaces_a_breaker_whatever_the_noise():
    scheduler, rng = build("noise_aware", LINE, 4), np.random.default_rng(0)
    state, points = first_points(scheduler, rng, 4)
    scores = np.array([[-9.0, 11], [11, -9], [10, -10], [-12, 10]])

    def parents(told):
        return scheduler.update(rng, state | told, points, scores, 1)[1].hp_parent.tolist()

    assert parents({}) == [0, 1, 2, 3]
    assert parents({VIOLATION: np.array([0, 0, 0, 0.1])}) == [0, 1, 2, 0]


# In `bargain`, a cost of at most 0.25 allows a return of 0.5, which a weight of -1 teaches.

BARGAIN = tiny(
    "ppo",
    *("population=8", "generations=30", "steps_per_generation=20", "learner.num_envs=16"),
    *("learner.minibatch_size=32", "learner.lr=0.003", "fitness_episodes=16", "eval.episodes=400"),
    "space.reward.cost={low:-10,high:-0.1,scale:log}",
    env="bargain",
)


@slow
@pytest.mark.parametrize("scheduler", ["pbt", "noise_aware", "cso", "pb2"])
def test_selection_finds_the_penalty_that_is_just_large_enough(scheduler):
    returns, weights = [], []
    for seed in range(5):
        asked = [*BARGAIN, f"scheduler={scheduler}", f"seed={seed}"]
        run = evosweep.train(asked, constraints={"cost": {"max": 0.25}})
        champion, members = run.summary["champion"], run.members
        assert champion["broken_constraints"] == [] and champion["return_mean"] <= 0.5
        assert ((members["violation"] > 0) == (members["metric.cost"] > 0.25)).all()
        returns.append(champion["return_mean"])
        weights.append(members[members["generation"] > 20]["hp.reward.cost"].median())
    assert np.median(returns) > 0.45 and -2 < np.median(weights) < -0.5


@slow
def test_without_the_constraint_the_champion_breaks_it():
    assert evosweep.train(BARGAIN).summary["champion"]["metrics"]["cost"] > 0.8


@slow
def test_the_champion_keeps_a_noisy_constraint_in_truth():
    for seed in range(5):
        asked = [*BARGAIN, "env.params.noise=0.2", "constraints.cost.max=0.25", f"seed={seed}"]
        champion = evosweep.train(asked).summary["champion"]
        assert 0.3 < champion["return_mean"] <= 0.5  # the root of its true cost


@slow
@pytest.mark.parametrize("learner", ["es", "erl_ga", "cem_rl"])
def test_an_evolver_holds_its_candidates_to_a_constraint(learner):
    asked = tiny(learner, "generations=10", "steps_per_generation=10", env="bargain")
    run = evosweep.train(asked, constraints={"cost": {"max": 0.25}}, learner={"candidates": 16})
    last = run.candidates[run.candidates["generation"] == 10]
    assert 0.2 < last["return"].median() < 0.6 and last["fitness"].equals(last["return"])
    assert 0.35 < run.summary["champion"]["return_mean"] <= 0.5


@slow
def test_a_run_in_which_none_keeps_them_says_so_everywhere(messages, capsys):
    asked = tiny("ppo", "constraints.cost.max=-1", "stop.fitness=-5", "run_dir=run", env="bargain")
    run = evosweep.train(asked)
    assert run.summary["stopped_by"] == "generations"
    assert NONE_KEPT in messages.text and "BROKEN: cost is " in messages.text
    assert evosweep.train(asked, eval={"episodes": 5}).summary["champion"]["broken_constraints"]
    for command in (["evaluate", "run"], ["status", "run"]):
        assert main(command) == 0 and "but must be at most -1" in capsys.readouterr().out
    assert main(["report", "run", "--out", "report"]) == 0
    assert NONE_KEPT in Path("report/index.html").read_text()
    evosweep.train(asked, seed=1, run_dir="other")
    assert "constraints broken" in evosweep.compare(["run", "other"])["flags"][0]


@slow
@pytest.mark.parametrize("scheduler", ["noise_aware", "branching"])
def test_a_constrained_run_resumes_exactly_and_keeps_the_same_policies(scheduler):
    asked = [*BARGAIN, f"scheduler={scheduler}", "env.params.noise=0.1", "generations=12"]
    asked += ["constraints.cost.max=0.25", "champion.history=false", "stop.patience=11"]
    whole, parts = evosweep.train(asked, run_dir="whole"), interrupted([*asked, "run_dir=parts"], 5)
    assert results(parts.path) == results(whole.path)
    kept = [{x.name for x in (run.path / "policies").iterdir()} for run in (whole, parts)]
    assert kept[0] == kept[1] >= {Path(x).name for x in whole.pareto()["policy"]}


@slow
def test_a_fork_may_add_a_constraint_and_drop_it_again():
    free = evosweep.train(BARGAIN, generations=2, scheduler="cso")
    limited = evosweep.fork(free, constraints={"cost": {"max": 0.25}}, generations=30)
    assert (
        free.summary["champion"]["return_mean"] > 0.5 >= limited.summary["champion"]["return_mean"]
    )
    assert limited.pareto()["generation"].min() > 2
    unchanged = evosweep.fork(limited, generations=31)
    assert all(Path(x).is_dir() for run in (limited, unchanged) for x in run.pareto()["policy"])
    again = evosweep.fork(limited, ["constraints.cost=null"])
    assert again.summary["champion"]["return_mean"] > 0.5 and again.pareto().empty
    for run in (limited, again):
        assert main(["report", str(run.path), "--out", f"report-{run.path.name}"]) == 0
