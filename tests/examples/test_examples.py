"""The commands at the top of each example, as they stand there."""

import ast
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import evosweep
from evosweep.cli.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"
QUIET = ["trackers=[]", "devices=1", "run_dir=run"]
# From a small process, since a child's peak is at least that of the one which starts it.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def commands_of(example):
    Path("examples").symlink_to(EXAMPLES)
    text = ast.get_docstring(ast.parse((EXAMPLES / example).read_text()))
    return [shlex.split(line)[1:] for line in text.splitlines() if line.startswith("evosweep ")]


def test_the_docking_environment_passes_its_check(capsys, messages):
    check, _ = commands_of("docking.py")
    assert main(check) == 0
    assert "'position': Box(-2, 2, (2,))" in capsys.readouterr().out and not messages.text


@pytest.mark.slow
def test_the_craft_learns_to_dock():
    _, train = commands_of("docking.py")
    assert main([*train, *QUIET]) == 0
    champion = evosweep.load_run("run").summary["champion"]
    assert champion["return_mean"] > -15  # staying put earns -38
    at_rest = {"position": np.array([1.0, -1.0]), "velocity": np.zeros(2)}
    assert np.sign(evosweep.load_policy("run").act(at_rest)[0]).tolist() == [-1, 1]
    assert main(["render", "run", "--out", "docking.gif"]) == 0


@pytest.mark.slow
def test_the_courier_needs_a_curriculum_to_deliver_and_randomizing_to_bear_a_lag():
    Path("examples").symlink_to(EXAMPLES)
    task = "env=custom", "env.factory=examples.courier.make", "stop.env_steps=1e6", "trackers=[]"
    curriculum = "curriculum.distance={easy:0.3,metric:delivered,threshold:0.5}"

    def delivered(*overrides):
        run = evosweep.train([*task, *overrides, "devices=1"])
        return [evosweep.evaluate(run, params={"lag": x})["metrics"]["delivered"] for x in (0, 10)]

    assert delivered() == pytest.approx([0, 0], abs=0.1)
    assert delivered(curriculum) == pytest.approx([1, 0], abs=0.1)
    assert delivered(curriculum, "randomize.lag={low:0,high:10}") == pytest.approx([1, 1], abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("scheduler", "values"), [("branching", 1), ("pbt", 16)])
def test_a_search_tunes_the_regression(scheduler, values, capsys):
    (train,) = commands_of("supervised.py")
    assert main([*train, *QUIET, f"scheduler={scheduler}"]) == 0
    run = evosweep.load_run("run")
    for name in ("hp.lr", "hp.weight_decay"):
        assert run.members[name].nunique() > values
    # The noise alone costs 0.09, and predicting 0 costs 0.77.
    assert -0.2 < run.summary["champion"]["return_mean"] < -0.09
    assert main(["evaluate", "run", "--json"]) == 0
    again = json.loads(capsys.readouterr().out)["return_mean"]
    assert again == pytest.approx(run.summary["champion"]["return_mean"], abs=0.03)


@pytest.mark.slow
def test_the_actor_critic_learns_to_balance_the_pole(capsys):
    (train,) = commands_of("actor_critic.py")
    assert main([*train, *QUIET]) == 0
    capsys.readouterr()
    assert main(["evaluate", "run", "--json"]) == 0
    # The task counts as solved from 475. Random actions last about 22 steps.
    assert json.loads(capsys.readouterr().out)["return_mean"] > 475


@pytest.mark.slow
@pytest.mark.parametrize(
    ("factory", "learned"),
    [
        ("toy_envs.console", -0.5),  # a dictionary of actions, which earns -3 at random
        ("toy_envs.masked", 23),  # at best 24.5, and NaN for an illegal action
        ("toy_simulators.Walk", -1.6),  # like `reach`
    ],
)
def test_the_actor_critic_learns_on_any_kind_of_environment(factory, learned):
    (train,) = commands_of("actor_critic.py")
    task = ["env=custom", f"env.factory={factory}", "env.max_steps=8"]
    train.remove("env=cartpole")
    assert main([*train, *task, *QUIET, "population=2", "generations=5"]) == 0
    assert evosweep.load_run("run").summary["champion"]["return_mean"] > learned


@pytest.mark.slow
def test_the_ferry_passes_its_check_and_learns_to_land(capsys):
    check, train = commands_of("ferry.py")
    assert main(check) == 0 and "deterministic  yes" in capsys.readouterr().out
    assert main([*train, *QUIET, "population=2"]) == 0
    assert evosweep.load_run("run").summary["champion"]["metrics"]["landed"] > 0.9
    assert main(["render", "run", "--out", "ferry.gif"]) == 0


@pytest.mark.slow
def test_dqn_learns_to_catch_from_pixels_with_a_full_buffer_in_under_2_gb(capsys):
    check, train = commands_of("catch.py")
    assert main(check) == 0 and "Box(0, 255, (2, 64, 64), uint8)" in capsys.readouterr().out
    measured = [sys.executable, "-c", PEAK_MEMORY, sys.executable, "-m", "evosweep"]
    peak = subprocess.run([*measured, *train, *QUIET], check=True, stdout=subprocess.PIPE).stdout
    assert int(peak.split()[-1]) * (1 if sys.platform == "darwin" else 1024) < 2e9
    run = evosweep.load_run("run")
    frames = run.members["train.buffer_size"].max() * 8 / 7  # of episodes with 7 transitions
    assert frames == pytest.approx(100_000, abs=200)
    # A paddle that moves at random covers 14 of the 56 columns, and the best catches every ball.
    assert run.summary["champion"]["return_mean"] > 0.9
    assert main(["render", "run", "--out", "catch.gif"]) == 0
