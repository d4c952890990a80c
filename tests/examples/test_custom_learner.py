"""`learner=custom`, on a learner whose every number is known."""

import json
from pathlib import Path

import mlflow
import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiny import results, slow_if

import evosweep
from evosweep import InputError
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.config.resolve import resolve

ADDING = """
import jax.numpy as jnp
from evosweep import Learner

def make(start=0.0):
    return Learner(
        hyperparameters={"rate": 1.0, "shift": -1},
        init=lambda key, hp: {"total": start},
        step=lambda key, state, hp: ({"total": state["total"] + hp["rate"]}, {"env_steps": 3}),
        policy=lambda state: state["total"],
        score=lambda key, total, episodes: jnp.full(episodes, total),
        adopt=lambda state, total: {"total": total},
    )

def with_env(env):
    return make(float(env.max_steps))
"""
BASE = [
    *("learner=custom", "learner.factory=adding.make", "space.rate={low:0.1,high:1}"),
    *("population=8", "generations=4", "steps_per_generation=2", "warmup_generations=1"),
    *("trackers=[]", "devices=2", "run_dir=run", "scheduler=noise_aware"),
]


@pytest.fixture(autouse=True)
def _adding(_own_working_folder):
    Path("adding.py").write_text(ADDING)


def train(*overrides):
    return evosweep.train([*BASE, *overrides])


def assert_each_total_is_its_parent_s_plus_two_steps(run, start=0.0):
    totals = np.full(8, start)
    for _, rows in run.members.groupby("generation"):
        totals = totals[rows["parent"]] + 2 * rows["hp.rate"].to_numpy()
        assert_allclose(rows["fitness"], totals, rtol=1e-5)


@pytest.mark.parametrize(
    "scheduler", slow_if(["cso", "pb2", "mf_pbt", "random", "fixed"], "pb2", "mf_pbt", "fixed")
)
def test_it_runs_under_every_scheduler(scheduler):
    run = train(f"scheduler={scheduler}")
    assert_each_total_is_its_parent_s_plus_two_steps(run)
    assert run.summary["env_steps"] == 8 * 4 * 2 * 3
    inherited = (run.members["parent"] != run.members["member"]).any()
    assert inherited == (scheduler not in ("random", "fixed"))


@pytest.mark.slow
def test_it_resumes_is_replayed_and_starts_another_run(capsys):
    whole = train("run_dir=whole")
    train("generations=2")
    assert results(train().path) == results(whole.path)
    assert whole.manifest["name"].startswith("custom-noise_aware-none-s0")

    best = whole.summary["champion"]["return_mean"]
    replay = train("scheduler=replay", "scheduler.run=whole", "run_dir=replay")
    assert replay.summary["champion"]["return_mean"] == pytest.approx(best)
    assert_each_total_is_its_parent_s_plus_two_steps(train("init_policy=whole", "run_dir=on"), best)

    policy = evosweep.load_policy("whole")
    assert [*policy.get_weights().values()] == [pytest.approx(best)]
    with pytest.raises(InputError, match="custom learner's"):
        policy.act(0)
    for command in (["export", "whole", "--out", "out"], ["render", "whole", "--out", "a.gif"]):
        assert main(command) == 2
        assert "custom learner's" in capsys.readouterr().err


def test_a_factory_with_an_env_argument_gets_the_environment(capsys, messages):
    env = ["env=custom", "env.factory=toy_envs.reach", "env.max_steps=5"]
    run = train("learner.factory=adding.with_env", *env)
    assert_each_total_is_its_parent_s_plus_two_steps(run, start=5)
    assert main(["evaluate", "run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["return_mean"] == run.summary["champion"]["fitness"]
    assert "custom learner adding.with_env" in messages.text
    assert "custom environment toy_envs.reach" in messages.text


@pytest.mark.slow
def test_it_is_swept_tracked_and_reported():
    # Otherwise one member begins with the default rate, which is the best, and the seeds tie.
    sweep = [*BASE, "seed=0,1", "first_draw=uniform", "run_dir=null", "trackers=[mlflow,wandb]"]
    assert main(["train", "-m", *sweep]) == 0
    client = mlflow.MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db")
    mirrors = client.search_runs([client.get_experiment_by_name("default").experiment_id])
    folders = sorted(Path("runs/default").iterdir())
    best = {evosweep.load_run(folder).summary["champion"]["fitness"] for folder in folders}
    assert {mirror.data.metrics["fitness/max"] for mirror in mirrors} == best and len(best) == 2
    assert len(list(Path().rglob("run-*.wandb"))) == 2
    for paths in (folders, folders[:1]):
        assert main(["report", *map(str, paths), "--out", "report"]) == 0
        assert "custom" in Path("report/index.html").read_text()


def test_its_settings_make_the_run_and_its_recorded_config_resolves_again():
    first = resolve(compose([*BASE, "learner.shift=-2"]))
    assert first.constants == {"shift": -2}
    assert resolve(first.as_dict()).as_dict() == first.as_dict()
    names = {first.name, resolve(compose(BASE)).name}
    names.add(resolve(compose([*BASE, "learner.params.start=1"])).name)
    assert len(names) == 3


def test_a_search_without_a_space_is_pointed_out():
    assert "space.rate" in resolve(compose(BASE[:2])).notes[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("return Learner(", "return dict(", "returned dict"),
        ('"shift": -1', '"name": 1', "'name' cannot name a hyperparameter"),
        ('"shift": -1', '"shift": "high"', "default of shift must be a finite number"),
        ('"rate": 1.0', '"rates": 1.0', "space.rate: .* Did you mean 'rates'"),
        (', {"env_steps": 3})', ")", "step must return the state and a dictionary"),
        ('{"env_steps": 3}', '{"losses": {"a": 1}}', "metric 'losses' must be a number"),
        ("jnp.full(episodes, total)", "total", "score must return an array"),
        ("adopt=", "description={'a': jnp}, adopt=", "description is not JSON"),
    ],
)
def test_a_learner_that_breaks_the_protocol_is_told_so_before_anything_is_written(
    old, new, message
):
    Path("adding.py").write_text(ADDING.replace(old, new))
    with pytest.raises(InputError, match=message):
        train()
    assert not Path("run").exists()


def test_an_exception_in_its_code_keeps_its_traceback():
    Path("adding.py").write_text(ADDING.replace('hp["rate"]', 'hp["rat"]'))
    with pytest.raises(KeyError, match="rat") as raised:
        train()
    assert any(entry.path.name == "adding.py" for entry in raised.traceback)
