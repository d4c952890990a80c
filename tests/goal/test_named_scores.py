"""A learner and a trainer of the user's own, with named scores and nested hyperparameters."""

from pathlib import Path

import numpy as np
import pytest
from tiny import interrupted
from trainers.climbing import copy_toys
from trainers.toys import Grower

import evosweep
from evosweep.cli.main import main
from evosweep.core.goal import Goal
from evosweep.core.scores import as_episodes
from evosweep.engine.hosted.trainers import _taken, _Watched, scores
from evosweep.learners.custom import dotted_defaults

slow = pytest.mark.slow
both_kinds = pytest.mark.parametrize("factory", ["toy_learners.growing", "toys.Grower"])


def growing(factory, *overrides):
    """After generation g, a member's size is 2g times its rate."""
    copy_toys()
    return [
        *("learner=custom", f"learner.factory={factory}", "scheduler=random", "population=6"),
        *("space.growth.rate={low:0.1,high:1}", "learner.growth.scale.factor=2", "fitness=-loss"),
        *("generations=4", "steps_per_generation=1", "fitness_episodes=2", "eval.episodes=2"),
        *("trackers=[]", "devices=1", "trainer.workers=1", "run_dir=run", *overrides),
    ]


def test_the_fitness_is_the_named_score_and_stands_in_for_a_missing_return():
    named = {"val": {"loss": np.array([1.0, 3])}, "right": np.array([True, False])}
    played = as_episodes(named, Goal(fitness="-val_loss"))
    assert played.fitness.tolist() == played.returns.tolist() == [-1, -3]
    assert played.metrics.keys() == {"val/loss", "right"}
    played = as_episodes(named | {"return": np.array([5, np.nan])}, Goal(fitness="-right"))
    np.testing.assert_equal([played.returns, played.fitness], [[5, np.nan], [-1, np.nan]])


@pytest.mark.parametrize(
    ("scored", "goal", "message"),
    [
        ({"loss": 1}, {}, "fitness: .* gives loss, and no return. .* fitness=-loss"),
        ({"loss": 1}, {"fitness": "los"}, "fitness: the learner's score has no metric 'los'"),
        ({"a": 1}, {"fitness": "a", "constraints": {"return": {"min": 0}}}, "constraints.return"),
        ({"return": 1}, {"pareto": ["return", "-size"]}, r"pareto\[1\]: .* no metric 'size'"),
        (1, {"constraints": {"size": {"max": 1}}}, "constraints.size: .* return a dictionary"),
    ],
)
def test_a_goal_that_score_cannot_measure_is_refused(scored, goal, message):
    with pytest.raises(evosweep.InputError, match=message):
        as_episodes(scored, Goal(**goal))


def test_each_of_a_trainers_named_scores_needs_a_number_for_each_episode():
    trainer = Grower(0, Grower.hyperparameters)
    assert scores(trainer, 0, 2) == {"loss": [10, 10], "size": [0, 0]}
    trainer.score = lambda *_: {"loss": 0.5}
    with pytest.raises(evosweep.InputError, match=r"returned 0\.5 as 'loss'"):
        scores(trainer, 0, 2)


def test_nested_hyperparameters_have_dotted_names_and_are_watched_one_by_one():
    nested = {"a": {"name": 1, "b": {"c": 2, "d": 3}}, "env": 4}
    assert dotted_defaults(nested) == {"a.name": 1, "a.b.c": 2, "a.b.d": 3, "env": 4}
    for wrong in ({"env": {"size": 1}}, {"a": {"b.c": 1}}):
        with pytest.raises(evosweep.InputError, match="cannot name a hyperparameter"):
            dotted_defaults(wrong)
    watched = _Watched(nested)
    assert dict(**watched["a"]["b"]) and set(_taken(watched)) == {"a.b.c", "a.b.d"}


@slow
@both_kinds
def test_the_champion_has_the_least_loss_within_the_constraint(factory, capsys):
    asked = growing(factory, "constraints.size.max=5", "pareto=[-loss,-size]")
    run = evosweep.train(asked)
    members, champion = run.members, run.summary["champion"]
    sizes = 2 * members["generation"] * members["hp.growth.rate"]
    np.testing.assert_allclose(members["metric.size"], sizes, 1e-6)
    np.testing.assert_allclose(members["fitness"], sizes - 10, 1e-6)
    assert sizes.max() > 5 and champion["broken_constraints"] == []
    assert champion["metrics"]["size"] == pytest.approx(sizes[sizes <= 5].max())

    assert main(["evaluate", "run"]) == 0 and "constraints kept: size is" in capsys.readouterr().out
    smallest = run.pareto().iloc[-1]
    assert smallest["metric.size"] == pytest.approx(sizes.min())
    assert evosweep.evaluate(smallest["policy"])["metrics"]["size"] == smallest["metric.size"]
    if factory == "toys.Grower":
        loaded = evosweep.load_trainer(smallest["policy"])
        assert (loaded.size, loaded.factor) == (smallest["metric.size"], 2)

    parts = interrupted([*asked, "run_dir=parts"], 2)
    assert parts.members.equals(members) and parts.summary == run.summary
    faster = evosweep.fork(run, learner={"growth": {"rate": 3}}, run_dir="fork").members
    assert faster.query("generation == 5")["metric.size"].max() == pytest.approx(sizes.max() + 6)
    assert evosweep.resume(run, generations=5).members["metric.size"].max() > sizes.max()


@slow
@both_kinds
def test_nested_hyperparameters_are_set_from_python_annealed_and_replayed(factory):
    run = evosweep.train(
        growing(factory, "space=null"),
        learner={"growth": {"rate": 0.5}},
        anneal={"growth": {"rate": 0}},
    )
    assert run.summary["champion"]["metrics"]["size"] == 2 * 0.5 * (1 + 0.75 + 0.5 + 0.25)
    asked = growing(factory, "scheduler=replay", "scheduler.run=run", "run_dir=replay")
    assert evosweep.train(asked).members["metric.size"].max() == 2.5


@slow
@both_kinds
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("fitness=return", "gives loss, size, and no return"),
        ("constraints.sise.max=1 trainer.check=false", "no metric 'sise'"),
        ("space.growth.rat={low:0,high:1}", "Did you mean 'growth.rate'"),
        ("learner.growth.scale.factr=1", "learner.growth.scale.factr: unknown key"),
    ],
)
def test_a_wrong_name_is_refused_before_anything_is_written(factory, overrides, message, capsys):
    assert main(["train", *growing(factory, *overrides.split())]) == 2
    assert message in capsys.readouterr().err and not Path("run").exists()


@slow
def test_a_nested_value_without_effect_is_refused_and_a_failed_member_has_no_metrics():
    with pytest.raises(evosweep.InputError, match=r"growth\.idle has no effect"):
        evosweep.train(growing("toys.Grower", "space.growth.idle={low:0,high:1}"))
    fragile = "learner.params.breaks_above=0.6", "constraints.size.max=3", "trainer.check=false"
    members = evosweep.train(growing("toys.Grower", *fragile)).members
    has_failed = members["hp.growth.rate"] > 0.6
    assert has_failed.any() and members["metric.size"].isna().equals(has_failed)


@slow
def test_a_sweeper_passes_over_a_trial_that_breaks_a_constraint(messages):
    asked = growing("toy_learners.growing", "space=null", "population=1", "constraints.size.max=5")
    asked.remove("run_dir=run")
    trials = "sweeper=optuna", "hydra.sweeper.n_trials=6", "learner.growth.rate=0.5,3"
    assert main(["train", *asked, *trials]) == 0
    assert "Highest fitness: -6 " in messages.text  # a rate of 3 reaches -2
