"""`scoring_share`: a generation trains until it has paid for its scoring."""

from itertools import pairwise

import numpy as np
import pytest
from tiny import results, tiny

import evosweep
from evosweep.config.compose import compose
from evosweep.config.resolve import resolve
from evosweep.core.learner import Candidates, Max, Mean, Sum, joined
from evosweep.core.plan import Standing, StopRules, rule_met
from evosweep.engine.pacing import _affordable_episodes

BLOCK = 32  # the steps of tiny PPO's two rollouts


def paced(learner, budget, *overrides, env="reach"):
    lone = "population=1", "scheduler=fixed", "generations=null", "scoring_share=0.1"
    given = [x for x in tiny(learner, env=env) if x != "scheduler=pbt"]
    return [*given, *lone, f"stop.env_steps={budget}", "champion.finalists=2", *overrides]


@pytest.mark.parametrize(
    ("overrides", "share"),
    [
        ("population=1 stop.env_steps=1e5", 0.1),
        ("population=1 stop.seconds=60 learner=sac", 0.1),
        ("learner=es stop.env_steps=1e5", 0.1),
        ("population=1 stop.env_steps=1e5 fitness_episodes=16", None),
        ("population=1 stop.env_steps=1e5 generations=9", None),
        ("population=1 stop.fitness=9", None),
        ("stop.env_steps=1e5", 0.1),
        ("scheduler=pbt stop.env_steps=1e5", None),
    ],
)
def test_it_is_the_default_of_a_lone_member_under_a_budget(overrides, share):
    assert resolve(compose(overrides.split())).config.scoring_share == share


def test_generations_of_one_episode_count_toward_an_evaluation_by_their_share():
    plan = resolve(compose(["stop.env_steps=1e6", "eval.every=2"])).config
    standings = [Standing(n, episodes=x) for n, x in enumerate(np.cumsum([0, *[1] * 33, 16, 16]))]
    due = [now.generation for then, now in pairwise(standings) if plan.evaluates(then, now)]
    assert due == [32, 35]


def test_the_metrics_of_blocks_are_joined_for_each_member():
    def block(x):
        x = np.array(x)
        played = Candidates(*[x.reshape(2, 1, 1)] * 4)
        return {"mean": Mean(x, x * 0 + x[0]), "sum": Sum(x[:, None]), "max": Max(x), "c": played}

    whole = joined([block([1, 8]), block([3, 2])])
    found = {name: whole[name].result().tolist() for name in ("mean", "sum", "max")}
    assert found == {"mean": [1, 2.5], "sum": [4, 10], "max": [3, 8]}
    assert whole["c"].fitness.tolist() == [[[1], [3]], [[8], [2]]]


def test_a_fitness_of_few_episodes_meets_no_goal():
    goal, lucky = StopRules(fitness=5), Standing().after(10, 1, np.array([9.0]), is_sure=False)
    assert rule_met(goal, lucky) is None
    assert rule_met(goal, lucky.after(20, 2, np.array([5.0]))) == "stop.fitness"


def test_scoring_keeps_to_its_share_and_a_larger_budget_continues_the_run():
    def train(budget, folder):
        steps = "+env.params.steps=20", "+env.params.terminates=true", "env.max_steps=1000"
        return evosweep.train(paced("ppo", budget, *steps, f"run_dir={folder}", env="constant"))

    run = train(1000, "run")
    rows = run.members
    # An episode of 20 steps is paid for by 180 of training.
    assert rows["blocks"].tolist() == [1, 11, 5, 6, 6]
    assert rows["train.env_steps"].tolist() == (BLOCK * rows["blocks"]).tolist()
    assert rows["scoring_steps"].tolist() == [20, 40, 60, 80, 100]
    assert 1000 <= run.summary["env_steps"] < 1000 + BLOCK + 20
    assert {x["episodes"] for x in run.summary["champion"]["finalists"]} == {4}

    longer = train(1500, "run")
    attempt = longer.manifest["attempts"][-1]
    assert (attempt["resumed_from"], attempt["exact"]) == (3, True)
    assert results(longer.path) == results(train(1500, "whole").path)


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["sac", "erl_ga"])
def test_blocks_train_as_generations_would_and_the_last_cut_is_undone(learner):
    def train(budget, folder):
        return evosweep.train(paced(learner, budget, "cooldown=0", f"run_dir={folder}"))

    train(450, "run")
    run, whole = train(900, "run"), train(900, "whole")
    assert results(run.path) == results(whole.path)
    blocks = run.members["blocks"].sum()
    assert blocks > len(run.members) or learner == "erl_ga"
    plain = "scoring_share=null", "stop.env_steps=null", f"generations={blocks}", "cooldown=0"
    evosweep.train(paced(learner, 1, *plain, "run_dir=plain"))
    ours = evosweep.load_policy(run.path, generation=len(run.members)).get_weights()
    theirs = evosweep.load_policy("plain", generation=blocks).get_weights()
    for name in (
        ours if learner == "sac" else ()
    ):  # a hybrid's fitter policy depends on its episodes
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5)
    trained = evosweep.load_run("plain").members["training_steps"].iloc[-1]
    assert run.summary["training_steps"] == trained


@pytest.mark.slow
def test_a_replay_follows_the_cool_down_block_by_block():
    run = evosweep.train(paced("ppo", 1000, "+env.params.steps=20", "run_dir=run", env="constant"))
    given = [
        x for x in tiny("ppo", env="constant") if not x.startswith(("generations", "scheduler"))
    ]
    replay = "scheduler=replay", "scheduler.run=run", "population=1", "+env.params.steps=20"
    again = evosweep.train([*given, *replay, "run_dir=again"])
    starts = [
        BLOCK * block + 20 * generation
        for block, generation in enumerate(np.repeat(range(5), run.members["blocks"]))
    ]
    rates = run.members["hp.lr"][0] * np.minimum((1000 - np.array(starts)) / 400, 1)
    np.testing.assert_allclose(again.members["hp.lr"], rates)


@pytest.mark.slow
def test_a_goal_is_met_on_all_episodes_and_a_lucky_one_is_scored_again():
    goal = "stop.fitness=-0.5", "fitness_episodes=64"
    run = evosweep.train(paced("ppo", 20_000, *goal, "learner.lr=0"))
    rows = run.members
    assert run.summary["stopped_by"] == "stop.env_steps"
    assert set(rows["episodes"]) == {1, 64} and rows["fitness"].max() < -0.5
    reached = evosweep.train(paced("ppo", 20_000, *goal, "stop.fitness=-100"))
    assert reached.members["episodes"].tolist() == [64]


@pytest.mark.slow
def test_a_population_on_several_devices_keeps_to_the_share_too():
    many = "population=4", "scheduler=pbt", "devices=2", "steps_per_generation=1", "run_dir=run"
    given = [x for x in paced("ppo", 2000, *many) if x != "scheduler=fixed"]
    run = evosweep.train(given)
    assert (
        run.members["blocks"].max() > 1 and (run.members["parent"] != run.members["member"]).any()
    )
    assert run.summary["scoring_steps"] < 0.12 * run.summary["env_steps"]


def test_a_population_that_has_just_grown_pays_for_the_episodes_of_all_its_members():
    plan = resolve(compose(["stop.env_steps=1e6"])).config
    began = Standing(9, env_steps=100_000, scoring_steps=5000, episode_steps=100)
    # Sixteen episodes of one member take 1,600 steps, which is under a tenth of 20,000.
    now = began._replace(env_steps=120_000)
    assert _affordable_episodes(plan, began, now, growth=1) == 16
    assert _affordable_episodes(plan, began, now, growth=8) == 1
