"""Objects that are passed from Python, and when two calls are the same run."""

import dataclasses
import importlib
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy_learners
from tiny import results
from toy_learners import ADDING

import evosweep
from evosweep import Box, Decision, Env, Scheduler, Step
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.config.overrides import compose_with
from evosweep.config.resolve import resolve

SCALE = 1.0


def scaled(table=(0.0, 1.0), high=1, max_steps=3):
    table = np.asarray(table, "f4")

    def step(key, time, action):
        return time + 1, Step(jnp.zeros(1), SCALE * jnp.asarray(table)[time], False)

    return Env(lambda key: (0, jnp.zeros(1)), step, Box(0, 1, (1,)), Box(0, high, (1,)), max_steps)


def test_a_factory_takes_params():
    given = dict(env={"factory": scaled, "params": {"max_steps": 7}})
    assert resolve(compose_with([], given)).config.env.make().max_steps == 7


@pytest.mark.slow
def test_a_jitted_function_sees_a_changed_global(monkeypatch):
    base = toy_learners.adding()
    learner = dataclasses.replace(base, policy=jax.jit(lambda state: SCALE * state["total"]))
    first = evosweep.train(ADDING, learner=learner, run_dir=None, generations=1)
    monkeypatch.setitem(globals(), "SCALE", 100.0)
    second = evosweep.train(ADDING, learner=learner, run_dir=None, generations=1)
    assert first.path != second.path
    assert second.summary["champion"]["fitness"] > 10 > first.summary["champion"]["fitness"]


@pytest.mark.slow
def test_a_named_factory_with_a_changed_global_gets_a_folder_of_its_own(monkeypatch):
    source = "import toy_learners\nPEAK = 0.25\ndef make(): return toy_learners.adding(peak=PEAK)"
    Path("peaked.py").write_text(source)
    overrides = [*ADDING, "learner.factory=peaked.make", "run_dir=null", "generations=1"]
    first = evosweep.train(overrides)
    monkeypatch.setattr(sys.modules["peaked"], "PEAK", 0.125)
    second = evosweep.train(overrides)
    assert [run.summary["champion"]["return_mean"] for run in (first, second)] == [0.25, 0.125]
    assert evosweep.train(overrides).path == second.path
    with pytest.raises(evosweep.InputError, match="the traced program differs"):
        evosweep.train(overrides, run_dir=first.path)
    monkeypatch.setattr(sys.modules["peaked"], "PEAK", 0.25)
    assert evosweep.train(overrides).path == first.path


@pytest.mark.slow
def test_a_run_of_objects_resumes_and_is_evaluated_with_them(capsys, messages):
    first = evosweep.train(ADDING, learner=toy_learners.adding(peak=0.25), generations=1)
    assert evosweep.evaluate(first)["return_mean"] == 0.25
    assert evosweep.evaluate("run", learner=toy_learners.adding(peak=0.125))["return_mean"] == 0.125
    assert "may compute something else" in messages.text
    assert main(["evaluate", "run"]) == 2
    assert "was passed from Python" in capsys.readouterr().err

    with pytest.raises(evosweep.InputError, match="the traced program differs"):
        evosweep.train(ADDING, learner=toy_learners.adding(peak=0.5))
    resumed = evosweep.train(ADDING, learner=toy_learners.adding(peak=0.25), generations=2)
    assert resumed.manifest["attempts"][-1]["resumed_from"] == 1


@pytest.mark.slow
def test_a_command_finds_a_function_that_lies_in_a_module():
    evosweep.train(ADDING, learner=toy_learners.adding, generations=1)
    assert main(["evaluate", "run"]) == 0


def rotate(rng, state, points, fitness, generation):
    """In its n-th call, member 0 takes from member n."""
    calls = state.get("calls", 0) + 1
    decision = Decision.unchanged(points).inherit(0, calls, rng.uniform(size=1))
    return {"calls": calls, "none": np.zeros((0, 2))}, decision


@pytest.mark.slow
def test_a_scheduler_s_state_survives_a_resume():
    whole = evosweep.train(
        ADDING, scheduler=Scheduler(update=rotate), generations=3, run_dir="whole"
    )
    assert whole.members.query("member == 0")["parent"].tolist() == [0, 1, 2]
    for generations in (2, 3):
        evosweep.train(ADDING, scheduler=Scheduler(update=rotate), generations=generations)
    assert results(Path("run")) == results(whole.path)


def test_the_command_takes_a_scheduler_s_factory():
    Path("corner.py").write_text(
        "import numpy as np, evosweep\n"
        "def make(space, population, at=0.0):\n"
        "    points = np.full((population, len(space)), at)\n"
        "    return evosweep.Scheduler(space, lambda rng, members: ({}, points))"
    )
    chosen = ["scheduler=custom", "scheduler.factory=corner.make", "scheduler.params.at=0.5"]
    assert main(["train", *ADDING, *chosen, "generations=1"]) == 0
    assert evosweep.load_run("run").members["hp.rate"].tolist() == pytest.approx([0.55] * 4)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda kept: kept, "must return its state and an evosweep.Decision"),
        (lambda kept: ({}, kept._replace(parent=[0, 1, 2, 4])), "parent must name one of"),
        (lambda kept: ({}, kept._replace(parent=[0, 1, 2, -2])), "parent must name one of"),
        (lambda kept: ({}, kept._replace(points=kept.points + 1)), "points lie from 0 to 1"),
        (lambda kept: ({}, kept._replace(points=kept.points.T)), r"shape \(1, 4\)"),
        (lambda kept: ({"a": "text"}, kept), "dictionary of numbers and arrays"),
    ],
)
def test_a_scheduler_s_mistake_is_named(result, message):
    own = Scheduler(update=lambda rng, state, points, *_: result(Decision.unchanged(points)))
    scheduler = resolve(compose_with(ADDING, dict(scheduler=own))).scheduler
    with pytest.raises(evosweep.RunError, match=message):
        scheduler.update(None, {}, np.full((4, 1), 0.5), np.zeros(4), 1)


@pytest.mark.parametrize("package", ["", "tasks/__init__.py"])
@pytest.mark.parametrize("imported_by_user", [False, True])
def test_an_edited_helper_is_imported_again_and_an_unchanged_one_is_not(
    package, imported_by_user, monkeypatch
):
    Path("tasks").mkdir()
    Path(package or "nothing").touch()
    Path("tasks/helper.py").write_text("STEPS = 3")
    Path("tasks/maze.py").write_text(
        "import toy_envs\nfrom tasks import helper\nopen('imports', 'a').write('x')\n"
        "def make(): return toy_envs.reach(steps=helper.STEPS)"
    )
    if imported_by_user:
        for name in [name for name in sys.modules if name.partition(".")[0] == "tasks"]:
            monkeypatch.delitem(sys.modules, name)
        monkeypatch.syspath_prepend(".")
        monkeypatch.setattr(sys, "dont_write_bytecode", False)
        importlib.import_module("tasks.maze")

    def max_steps():
        config = resolve(compose(["env=custom", "env.factory=tasks.maze.make"])).config
        return config.env.make().max_steps

    if not imported_by_user:
        assert max_steps() == 3
    Path("tasks/helper.py").write_text("STEPS = 4")
    assert [max_steps(), max_steps()] == [4, 4]
    assert Path("imports").read_text() == "xx"
