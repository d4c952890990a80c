"""Training on a task with metrics. Its reward favours an action of -1, and `push` one of 1."""

import json

import jax
import numpy as np
import pytest
from tiny import drive, job_of, results, tiny, values

import evosweep
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.core.learner import CANDIDATES
from evosweep.run.prepare import resolve_here

pytestmark = pytest.mark.slow

SHAPED = tiny(
    "ppo",
    *("fitness=-push", "metrics.final=last", "metrics.average=mean", "scoring.params.rate=10"),
    *("space.reward.push={low:-3,high:3}", "reward.task=0.5", "learner.lr=0.02", "anneal.lr=0"),
    *("anneal_generations=4", "eval.every=2"),
    env="ledger",
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return evosweep.train(SHAPED, run_dir=tmp_path_factory.mktemp("shaped"))


def test_the_record_keeps_the_metrics_of_scoring_and_training_apart(run):
    members = run.members
    for name, value in {"total": 6, "final": 3, "average": 2}.items():
        assert set(members[f"train.{name}"]) == {value}
        assert (
            set(members[f"metric.{name}"]) == set(run.evaluations[f"metric.{name}"]) == {10 * value}
        )
        assert run.summary["champion"]["metrics"][name] == 10 * value
    assert set(members["train.task.entropy"]) == {6} and (members["train.entropy"] < 2).all()


def test_no_weight_changes_the_return_or_the_fitness(run):
    members, champion = run.members, run.summary["champion"]
    assert members["hp.reward.push"].nunique() > 3 and set(members["hp.reward.task"]) == {0.5}
    np.testing.assert_allclose(members["fitness"], -members["metric.push"])
    np.testing.assert_allclose(members["return"], -members["metric.push"])
    np.testing.assert_allclose(members["train.episode_return"], -members["train.push"])
    assert champion["fitness_mean"] == -champion["metrics"]["push"] == champion["return_mean"]


def test_an_annealed_value_falls_in_equal_steps_and_is_replayed_as_it_was(run):
    np.testing.assert_allclose(run.schedule()["hp.lr"], [0.02, 0.015, 0.01, 0.005])
    assert run.summary["champion"]["hyperparameters"]["lr"] == pytest.approx(0.005)
    asked = tiny(
        "ppo", "scheduler=replay", f"scheduler.run={run.path}", "anneal.lr=0", env="ledger"
    )
    replay = resolve_here(compose(asked))
    assert not replay.config.anneal and {"lr", "reward.push"} <= replay.scheduler.space.keys()


def test_it_resumes_exactly(run):
    evosweep.train(SHAPED, generations=1, run_dir="parts")
    assert results(evosweep.train(SHAPED, run_dir="parts").path) == results(run.path)


def test_evaluate_scores_as_the_run_did_or_with_other_params(run, capsys):
    assert main(["evaluate", str(run.path)]) == 0
    shown = capsys.readouterr().out
    assert shown.startswith("-push ") and ", return " in shown and "total 60" in shown
    assert main(["evaluate", str(run.path), "--json", "--params", "rate=1e2", "steps=2"]) == 0
    assert json.loads(capsys.readouterr().out)["metrics"]["total"] == 300
    assert main(["evaluate", str(run.path), "--params", "rat=1"]) == 2
    assert "--params.rat: " in capsys.readouterr().err


def test_check_env_lists_the_metrics(capsys):
    asked = ["check-env", "env=custom", "env.factory=toy_envs.ledger", "metrics.final=last"]
    assert main(asked) == 0
    shown = capsys.readouterr().out
    assert "final (last) 3" in shown and "total (sum) 6" in shown
    assert f" on {64 * (8 * 32 // 3):,} episodes" in shown  # of 3 steps, in 8 rollouts of 32
    assert main([*asked, "fitness=arrived"]) == 2


@pytest.mark.parametrize("learner", ["ppo", "pqn", "dqn", "sac", "td3"])
def test_each_member_learns_from_its_own_weights(learner):
    """The training reward is (weight - 1) × push, also from a buffer that all four fill."""
    asked = tiny(learner, "reward.push=0", "steps_per_generation=100", env="ledger")
    job = job_of(asked)
    hp = values(job, lr=0.01, **{"reward.push": [3, -1, 0, 2]})
    _, (_, outcome) = drive(job, hp, 2)
    assert np.sign(outcome.episodes.metrics["push"].mean(1)).tolist() == [1, -1, -1, 1]


@pytest.mark.parametrize("learner", ["erl_ga", "cem_rl"])
def test_a_hybrids_agent_learns_from_its_weights(learner):
    sizes = "learner.updates=50", "learner.hidden_sizes=[32]"  # A normalized critic needs width.
    job = job_of(tiny(learner, "reward.push=0", *sizes, env="ledger"))
    for weight, direction in ((3, 1), (-1, -1)):
        _, outcomes = drive(job, values(job, lr=0.01, **{"reward.push": weight}), 8)
        agent_return = jax.device_get(outcomes[-1].metrics["agent_return"]).result()
        assert -direction * agent_return > 2


def test_an_evolver_and_the_champion_follow_the_fitness_against_the_return():
    run = evosweep.train(tiny("es", "fitness=push", "steps_per_generation=10", env="ledger"))
    champion, candidates = run.summary["champion"], run.candidates
    assert champion["fitness_mean"] > 2 and champion["return_mean"] == -champion["fitness_mean"]
    np.testing.assert_allclose(candidates["return"], -candidates["fitness"])
    assert set(run.members["train.total"]) == {6}


def test_scoring_can_sample_where_only_chance_earns_anything():
    asked = tiny(
        "es", "scoring.actions=sampled", "generations=1", "eval.episodes=400", env="matching"
    )
    run = evosweep.train(asked)
    assert run.summary["champion"]["return_mean"] == pytest.approx(5, abs=0.4)  # 10 fair coins
    assert run.candidates["fitness"].min() > 0
    assert evosweep.evaluate(run, actions="greedy")["return_mean"] == 0


def test_a_checkpoint_from_before_metrics_resumes_without_half_an_episodes(monkeypatch):
    """Its environments are in the middle of an episode, of which it holds no metrics."""
    from evosweep.engine import migrations, orbax_files

    def save_as_before(folder, progress, members):
        episodes = members.envs.episodes._replace(metrics_so_far={})
        members = members._replace(envs=members.envs._replace(episodes=episodes))
        save(folder, progress | {"has_task_metrics": False}, members=members)

    save, asked = orbax_files.save, tiny("ppo", "run_dir=run", env="ledger")
    with monkeypatch.context() as patched:
        patched.setattr(orbax_files, "save", save_as_before)
        evosweep.train(asked, generations=1)
    monkeypatch.setattr(migrations, "is_format_1", lambda progress: True)
    monkeypatch.setattr(migrations, "_progress_to_2", dict)
    run = evosweep.train(asked)
    assert run.manifest["attempts"][-1]["resumed_from"] == 1
    assert set(run.members["train.total"]) == {6}


def test_the_first_candidates_of_es_earn_the_same_in_any_units():
    def first_fitness(*params):
        job = job_of(tiny("es", "steps_per_generation=1", *params, env="in_other_units"))
        return drive(job, values(job), 1)[1][0].metrics[CANDIDATES].fitness

    converted = first_fitness("env.params.scale=1e3", "env.params.offset=-5e4")
    np.testing.assert_allclose(converted, first_fitness(), rtol=1e-3)
