"""Forks: what they take from their parent, what they may change, and what they refuse."""

import json
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulators.playing import simulated
from stored.samples import opened
from tiny import LEARNERS, results, stopped, tiny, with_defaults
from toy_learners import ADDING, COOLING
from trainers import climbing

import evosweep
from evosweep import InputError
from evosweep.analysis.diagnostics import diagnose
from evosweep.analysis.run_figures import run_charts
from evosweep.cli.main import main
from evosweep.core.scheduler import NEW
from evosweep.engine import forking
from evosweep.record.files import read_tree


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forks") / "parent"
    kept = "checkpoint.keep=1", "checkpoint.keep_every=2", "generations=5"
    return evosweep.train([*ADDING, *kept, f"run_dir={folder}"]).path


@pytest.fixture
def parent(trained):
    return evosweep.load_run(shutil.copytree(trained, "parent"))


def rows(run, generation):
    return run.members[run.members["generation"] == generation]


def test_a_fork_that_changes_nothing_is_the_continued_run_and_leaves_its_parent_alone(parent):
    before = read_tree(parent.path)
    assert sorted(x.name for x in (parent.path / "checkpoints").iterdir()) == ["2", "4", "5"]
    assert main(["fork", "parent", "--generation", "2", "run_dir=again"]) == 0
    longer = evosweep.fork(parent, run_dir="longer")
    assert read_tree(parent.path) == before
    assert results(Path("again")) == results(parent.path)
    assert results(longer.path) == results(evosweep.resume(parent, generations=10).path)
    assert longer.manifest["run_id"] != parent.manifest["run_id"]


def test_a_fork_resumes_exactly_without_its_parent(parent):
    config = [*ADDING, "fork.run=parent", "population=6", "generations=8", "checkpoint.every=100"]
    whole = evosweep.train([*config, "run_dir=whole"])
    stopped(config, after=1)
    shutil.rmtree("run/checkpoints/6")  # as if it had been killed in its first generation
    shutil.rmtree("parent")
    assert results(evosweep.resume("run").path) == results(whole.path)
    assert whole.schedule()["generation"].tolist() == list(range(1, 9))


def test_members_keep_their_weights_and_values_and_new_ones_clone_the_fittest(parent):
    wider = {"rate": {"high": 10}}
    fork = evosweep.fork(parent, scheduler="random", population=8, space=wider, generations=6)
    last, first = rows(parent, 5).set_index("member"), rows(fork, 6)
    assert fork.members.iloc[:20][parent.members.columns].equals(parent.members)
    assert fork.config["space"]["rate"] == {"low": 0.1, "high": 10, "scale": "linear"}
    kept, clones = first[first["hp_parent"] != NEW], first[first["hp_parent"] == NEW]
    assert kept["hp.rate"].tolist() == pytest.approx(last["hp.rate"][kept["hp_parent"]].tolist())
    assert len(clones) == 4 and clones["hp.rate"].max() > 1
    # A total is the sum of its ancestors' rates, and all play the same episodes.
    luck = first["fitness"] - first["hp.rate"] - last["fitness"][first["parent"]].to_numpy()
    assert np.ptp(luck) < 1e-5
    assert fork.manifest["forks"][0]["changes"][0] == "population 4 → 8"


def test_what_is_no_longer_searched_keeps_the_fittests_value(parent):
    fork = evosweep.fork(parent, ["scheduler=fixed", "population=1", "generations=6"])
    fittest = rows(parent, 5).nlargest(1, "fitness")
    assert rows(fork, 6)[["parent", "hp.rate"]].values.tolist() == (
        fittest[["member", "hp.rate"]].values.tolist()
    )


@pytest.mark.slow
def test_scores_from_before_a_change_neither_win_nor_end_the_run(parent, capsys):
    lower = {"params": {"peak": 0.5}}
    fork = evosweep.fork(parent, learner=lower, stop={"fitness": 1}, generations=9)
    assert parent.members["fitness"].max() > 1
    assert (fork.summary["generations"], fork.summary["champion"]["fitness"]) == (9, 0.5)
    assert min(x["generation"] for x in fork.summary["champion"]["finalists"]) > 5
    patient = evosweep.fork(parent, learner=lower, stop={"patience": 2}, run_dir="patient")
    assert patient.summary["generations"] == 8

    seen = []
    evosweep.fork(parent, learner=lower, generations=7, run_dir="watched", callback=seen.append)
    assert [report.best["fitness"] for report in seen] == [0.5, 0.5]
    main(["status", "--json", "watched"])
    assert [row["best_fitness"] for row in json.loads(capsys.readouterr().out)] == [0.5]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("fork.generation=3", "no checkpoint of generation 3. It has: 2, 4, 5"),
        ("generations=5", "generations: the parent has met this by generation 5"),
        ("learner=sac", "learner: a fork cannot change this"),
        ("space.rat.high=2", "space.rat: the learner has no such hyperparameter"),
        ("space.rate.high=0.01", r"low \(0.1\) must be less than high"),
        ("scheduler=pbtt", "there is no 'pbtt'"),
        ("run_dir=parent", "holds a run that differs"),
        ("learner.factory=run.test_forks.wide", r"learner.factory.*total has shape \(4,\)"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(parent, settings, message):
    before = read_tree(Path())
    with pytest.raises(InputError, match=message):
        evosweep.fork(parent, [settings])
    assert read_tree(Path()) == before and not Path("runs").exists()


def wide():
    start = {"time": 0, "total": jnp.zeros(2)}
    return evosweep.Learner(
        {"rate": 1.0},
        init=lambda key, hp: start,
        step=lambda key, state, hp: (state | {"total": state["total"] + hp["rate"]}, {}),
        policy=lambda state: state["total"],
        score=lambda key, total, episodes: jnp.full(episodes, total.sum()),
    )


@given(st.data(), st.integers(1, 6), st.integers(1, 12))
def test_resizing_drops_the_least_fit_and_clones_only_those_that_have_scored(data, before, size):
    scores = st.lists(st.sampled_from([np.nan, 0.0, 1.0, 2.0]), min_size=before, max_size=before)
    fitness = np.array([*data.draw(scores), -1.0])
    parent = np.array([*data.draw(st.lists(st.integers(NEW, before), max_size=6)), before])
    chosen, ranks = forking.resized(parent, fitness, size)
    fit = np.nan_to_num(np.where(parent == NEW, np.nan, fitness[parent]), nan=-np.inf)
    assert sorted(ranks) == list(range(size))
    originals = chosen[np.argsort(ranks)][: len(parent)]
    assert len(set(originals)) == len(originals)
    assert fit[originals].tolist() == sorted(fit, reverse=True)[:size]
    assert np.isfinite(fit[chosen[len(parent) :]]).all()


@pytest.mark.slow
def test_a_longer_fork_goes_back_as_a_resume_does_and_a_changed_one_does_not():
    parent = evosweep.train([*COOLING, "checkpoint.keep_every=2"])
    longer = evosweep.fork(parent, generations=10, run_dir="longer")
    changed = evosweep.fork(parent, generations=10, seed=1, run_dir="changed")
    assert [x.config["fork"]["generation"] for x in (longer, changed)] == [4, 6]
    assert results(longer.path) == results(evosweep.resume("run", generations=10).path)
    assert Path("run/checkpoints/2").is_dir()
    whole = evosweep.fork(changed, generations=14, run_dir="whole")
    assert results(evosweep.resume(changed, generations=14).path) == results(whole.path)
    assert [fork["generation"] for fork in whole.manifest["forks"]] == [6, 6]


@pytest.mark.slow
@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_carries_over_to_another_task_size_and_scheduler(learner):
    parent = evosweep.train(tiny(learner, "run_dir=parent", "checkpoint.keep_every=2"))
    assert results(evosweep.fork(parent, generation=2).path) == results(parent.path)
    changes = "env.params.steps=6", "population=2", "scheduler=random", "devices=2"
    fork = evosweep.fork(parent, [*changes, "generations=6"])
    assert np.isfinite(rows(fork, 6)["fitness"]).tolist() == [True, True]
    if "train.buffer_size" in parent.members:
        assert rows(fork, 5)["train.buffer_size"].min() >= parent.members["train.buffer_size"].max()


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["ppo", "sac"])
def test_with_no_learning_a_changed_fork_has_its_parents_very_policy(learner):
    alone = "population=1", "scheduler=fixed", "cooldown=0", "champion.finalists=1"
    parent = evosweep.train(tiny(learner, *alone, "learner.normalize_observations=false"))
    fork = evosweep.fork(parent, ["learner.lr=0", "env.params.steps=5"])
    then, now = (evosweep.load_policy(run).get_weights() for run in (parent, fork))
    np.testing.assert_equal(now, then)


@pytest.mark.slow
def test_the_default_plans_by_what_is_left_and_another_scheduler_counts_on_its_blocks():
    length = "generations=null", "stop.env_steps=6000"
    parent = evosweep.train(with_defaults("ppo", *length, "scheduler=pbt", env="constant"))
    fork = evosweep.fork(parent, scheduler="branching")
    own = fork.members.iloc[len(parent.members) :].groupby("generation")["env_steps"]
    assert own.size().iloc[0] == 1 and own.size().max() > 1
    assert 0.1 <= own.max().shift()[own.size().idxmax()] / 6000 - 1 <= 0.55
    spent = (fork.summary[x] - parent.summary[x] for x in ("scoring_steps", "env_steps"))
    assert 0.05 < next(spent) / next(spent) <= 0.1
    again = evosweep.fork(fork, scheduler="pbt", population=4, stop={"env_steps": 13000})
    assert again.members["blocks"].iloc[-4:].tolist() == [1] * 4


@pytest.mark.slow
def test_the_goal_can_change_and_the_buffer_says_what_it_lacks():
    parent = evosweep.train(tiny("sac", "reward.push=0.1", "run_dir=parent", env="ledger"))
    for settings, message in {
        "reward.total=1": "reward.total: the parent's buffer lacks",
        "reward.push=null": "reward.push: the parent's buffer holds",
        "learner.hidden_sizes=[4]": "learner.hidden_sizes: a fork cannot",
        "learner.activation=tanh": "learner.activation: a fork cannot",
        "learner.normalize_rewards=false": "learner.normalize_rewards.*buffer",
    }.items():
        with pytest.raises(InputError, match=message):
            evosweep.fork(parent, [settings])
    searched = evosweep.fork(parent, ["space.reward.push={low:0,high:3}", "fitness=push"])
    assert rows(searched, 5)["hp.reward.push"].nunique() == 4
    assert rows(searched, 8)["fitness"].equals(rows(searched, 8)["metric.push"])

    more = ["reward.total=1", "space.updates={low:1,high:2}", "fork.replay_buffer=false"]
    fork = evosweep.fork(parent, [*more, "run_dir=fork", "trackers=[mlflow,wandb]"])
    assert rows(fork, 5)["train.buffer_size"].max() < rows(parent, 4)["train.buffer_size"].max()
    replay = evosweep.train(tiny("sac", "scheduler=replay", "scheduler.run=fork", env="ledger"))
    schedule = replay.config["scheduler"]["schedule"]
    assert (schedule["reward.total"], schedule["updates"][:4]) == ([0] * 4 + [1] * 4, [3] * 4)


@pytest.mark.slow
def test_reports_show_a_fork_that_searches_what_its_parent_had_no_value_for():
    parent = evosweep.train(tiny("ppo", "run_dir=runs/parent", env="ledger"))
    more = "space.max_kl={low:0.01,high:0.1}", "reward.push=1", "run_dir=runs/fork"
    charts = run_charts(evosweep.fork(parent, [*more, "pareto=[return,-push]"]))
    assert [list(charts[name].panels[0].marks) for name in ("fitness", "pareto")] == [[4.5], []]
    assert main(["report", "runs/fork", "--out", "one"]) == 0
    assert main(["report", "runs", "--out", "both"]) == 0
    assert "reward.push unset → 1" in Path("one/index.html").read_text()


@pytest.mark.slow
def test_a_simulators_run_is_forked_exactly_and_to_another_task():
    parent = evosweep.train(simulated("ppo", "checkpoint.keep_every=2"))
    assert results(evosweep.fork(parent, generation=2).path) == results(parent.path)
    fork = evosweep.fork(parent, ["env.params.stride=0.1", "population=2"])
    longer = evosweep.resume(fork, generations=10)
    assert all(attempt["exact"] for attempt in longer.manifest["attempts"])


@pytest.mark.slow
def test_a_trainers_members_are_copied_and_must_load():
    climbing.copy_toys()
    parent = evosweep.load_run(climbing.train(checkpoint={"keep_every": 3}).path)
    before = read_tree(parent.path)
    assert climbing.results(evosweep.fork(parent, generation=3).path) == climbing.results("run")
    fork = evosweep.fork(parent, ["space.gait={choices:[run]}", "population=3", "generations=12"])
    first, last = rows(fork, 7), rows(parent, 6).set_index("member")
    walked = last["train.distance"][first["parent"]].to_numpy() + first["hp.stride"]
    assert first["train.distance"].tolist() == pytest.approx(walked.tolist())
    assert set(first["hp.gait"]) == {"run"} and read_tree(parent.path) == before
    assert all(flag.text for flag in diagnose(fork))

    toys = Path("toys.py")
    toys.write_text(toys.read_text().replace("state.json", "other.json"))
    with pytest.raises(InputError, match="the trainer cannot load them"):
        evosweep.fork(parent)


@pytest.mark.slow
@pytest.mark.parametrize("sample", ["format_1/ppo", "format_1/sac", "format_2/grown"])
def test_a_run_of_any_format_can_be_forked(sample):
    parent = opened(sample)
    done = parent.summary["generations"]
    fork = evosweep.fork(parent, ["seed=7", f"generations={done + 1}", "trackers=[]"])
    assert fork.schedule()["generation"].iloc[-1] == done + 1
    assert json.loads((fork.path / "manifest.json").read_text())["format_version"] == 2
