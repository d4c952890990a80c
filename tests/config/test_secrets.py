"""What a config takes from the environment for the user's code reaches that code, and no file."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from study.projects import toy_project
from tiny import tiny
from toy_learners import ADDING

import evosweep
from evosweep.config.compose import compose
from evosweep.config.resolve import resolve
from evosweep.core.arguments import Arguments

SECRET = "open-" + "sesame-4711"  # in parts, since a tracker may store this file
TOKEN = "${oc.env:TOKEN}"
GUARDED = [*ADDING, "learner.factory=guarded.learner", f"learner.params.token={TOKEN}"]
MODULE = """\
import os
import flax.linen as nn
import toy_envs, toy_learners, toy_simulators

def check(token):
    assert token == os.environ["TOKEN"]

def learner(token, peak=1e9, url=""):
    check(token)
    return toy_learners.adding(peak=peak)

def env(token):
    check(token)
    return toy_envs.reach()

class Network(nn.Module):
    token: str
    def __call__(self, obs):
        check(self.token)
        return obs

class Refused:
    hyperparameters = {"rate": 0.5}
    def __init__(self, seed, hp, token):
        self.token = token
    def train(self, seed, hp, steps):
        raise OSError(f"no access for {self.token}")
    def score(self, seed, episodes):
        return [0] * episodes
    def save(self, folder): ...
    def load(self, folder): ...
"""


@pytest.fixture(autouse=True)
def _environment(_own_working_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    monkeypatch.setenv("NUMBER", "7")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    Path("guarded.py").write_text(MODULE)


def leaks():
    return [x for x in Path().rglob("*") if x.is_file() and SECRET.encode() in x.read_bytes()]


@pytest.mark.parametrize(
    ("written", "recorded", "value"),
    [
        ("a${seed}/${oc.env:TOKEN}", f"a0/{TOKEN}", f"a0/{SECRET}"),
        ("${.other}", TOKEN, SECRET),
        ([{"key": "${ oc.env: TOKEN }"}], [{"key": TOKEN}], [{"key": SECRET}]),
        ("${oc.env:UNSET,'a b'}", "${oc.env:UNSET,'a b'}", "a b"),
        ("${oc.env:UNSET,null}", "${oc.env:UNSET,null}", None),
        ("${oc.env:UNSET,${.other}}", f"${{oc.env:UNSET,{TOKEN}}}", SECRET),
        ("${oc.decode:${oc.env:NUMBER}}", "${oc.decode:${oc.env:NUMBER}}", 7),
        ("${oc.create:[${oc.env:TOKEN}]}", [TOKEN], [SECRET]),
        ("${oc.decode:${.other}}", f"${{oc.decode:{TOKEN}}}", SECRET),
        (f"\\{TOKEN}", f"!python '{TOKEN}'", TOKEN),
    ],
)
def test_a_reference_is_kept_in_any_form(written, recorded, value):
    Path("conf/experiment").mkdir(parents=True)
    preset = {"learner": {"params": {"x": written, "other": TOKEN}}}
    Path("conf/experiment/own.yaml").write_text(yaml.safe_dump(preset))
    params = compose(["experiment=own"])["learner"]["params"]
    assert (params["x"], Arguments(params)["x"]) == (recorded, value)


def test_one_that_cannot_be_kept_is_refused(monkeypatch):
    monkeypatch.setenv("TOKEN", "[1, 2]")
    with pytest.raises(evosweep.InputError, match="cannot be recorded as a reference"):
        compose([f"learner.params.x='${{oc.create:{TOKEN}}}'"])


def test_what_evosweep_itself_takes_is_recorded_with_its_value():
    keys = "seed", "study", "env.params.length"
    config = resolve(compose([f"{key}=${{oc.env:NUMBER}}" for key in keys])).as_dict()
    assert (config["seed"], config["study"], config["env"]["params"]) == (7, "7", {"length": 7})


def test_a_stored_run_reads_the_variable_again(monkeypatch, messages):
    monkeypatch.setenv("NUMBER", "-3")
    run = evosweep.train([*GUARDED, "learner.params.peak=${oc.env:NUMBER}"])
    assert run.summary["champion"]["return_mean"] == -3
    assert not leaks() and SECRET not in messages.text
    monkeypatch.setenv("NUMBER", "-4")
    assert evosweep.evaluate(run.path)["return_mean"] == -4
    assert resolve(run.config).as_dict() == run.config
    monkeypatch.setenv("NUMBER", "pin")
    with pytest.raises(evosweep.InputError, match=r"a number, got '\$\{oc.env:NUMBER"):
        resolve(run.config)
    monkeypatch.delenv("TOKEN")
    for reopen in (lambda: evosweep.evaluate(run.path), lambda: resolve(run.config)):
        with pytest.raises(evosweep.InputError, match=r"learner\.params: .* TOKEN is not set"):
            reopen()


def test_arguments_that_the_reader_has_not_trained_with_need_trust():
    config = evosweep.train([*GUARDED, "generations=1", "learner.params.peak=-1"]).config
    for params in (
        {"token": SECRET, "url": "!python imported('json:loads')"},
        {"token": TOKEN, "url": "${oc.env:NUMBER}"},
        {"token": TOKEN, "url": "elsewhere", "peak": -1.0},
    ):
        config["learner"]["params"] = params
        Path("run/config.yaml").write_text(yaml.safe_dump(config))
        with pytest.raises(evosweep.InputError, match=r"not trained with on this machine.*--trust"):
            evosweep.evaluate("run")
    assert evosweep.evaluate("run", trust=True)["return_mean"] == -1


@pytest.mark.slow
def test_a_failure_that_quotes_it_is_recorded_without_it(messages):
    with pytest.raises(evosweep.RunError, match=r"no access for \$\{oc.env:TOKEN\}"):
        evosweep.train([*GUARDED, "learner.factory=guarded.Refused", "trainer.check=false"])
    assert not leaks() and SECRET not in messages.text


@pytest.mark.slow
def test_a_sweep_its_trackers_its_policies_and_its_report_hold_the_reference():
    own = "env.factory=guarded.env", "learner.network=guarded.Network", "trackers=[mlflow,wandb]"
    tokens = [f"{key}.token={TOKEN}" for key in ("env.params", "scoring.params")]
    settings = tiny("ppo", *own, *tokens, f"learner.network_params.token={TOKEN}", "run_dir=run")
    path = {"PYTHONPATH": str(Path(__file__).parents[1])}
    for command in (["train", *settings, "cluster=local"], ["report", "run", "--out", "report"]):
        subprocess.run(
            [sys.executable, "-m", "evosweep", *command], check=True, env=os.environ | path
        )
    assert evosweep.evaluate("run", episodes=2)["episodes"] == 2
    assert evosweep.load_policy("run", trust=True)
    assert not leaks() and Path("mlflow.db").exists()
    assert TOKEN in Path("run/policy/policy.json").read_text()
    shutil.rmtree("state")
    with pytest.raises(evosweep.InputError, match=r"network_params: .*--trust"):
        evosweep.evaluate("run")


@pytest.mark.slow
def test_a_study_holds_the_reference():
    project = toy_project(Path("project").resolve())
    guarded = "def plain(env, token):\n    assert len(token) == 16"
    project.edit("tasks/toy.py", "def plain(env):", guarded)
    with project.params() as params:
        params["arms"] = {"pbt": {"learner": {"params": {"token": TOKEN}}}}
    assert project.work() == {"pbt/seed-0": "trained"}
    assert project.record("pbt").config["learner"]["params"] == {"token": TOKEN} and not leaks()
