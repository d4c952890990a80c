import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from tiny import first_state, inputs_for, job_of, results, slow_if, tiny, values
from toy_learners import ADDING
from trackers.stores import both

import evosweep
from evosweep.cli.main import main

SHORT = tiny("ppo", "checkpoint.every=1", "checkpoint.keep=3", "eval.every=1")


def start(overrides):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-m", "evosweep", "train", *overrides]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def checkpoints():
    return {path.name for path in Path("run/checkpoints").glob("*") if path.name.isdecimal()}


def wait_for_a_checkpoint(process, earlier):
    while checkpoints() <= earlier:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return evosweep.train([*SHORT, f"run_dir={tmp_path_factory.mktemp('whole')}"])


@pytest.fixture(scope="module")
def _first_three(tmp_path_factory):
    return evosweep.train([*SHORT, "generations=3", f"run_dir={tmp_path_factory.mktemp('three')}"])


@pytest.fixture
def three(_first_three, tmp_path):
    """A run of three generations, of which the third was cooled down."""
    return shutil.copytree(_first_three.path, tmp_path / "run")


def test_a_finished_run_is_left_alone(three):
    written = {path: path.stat().st_mtime_ns for path in three.rglob("*")}
    evosweep.train([*SHORT, "generations=3", f"run_dir={three}"])
    assert {path: path.stat().st_mtime_ns for path in three.rglob("*")} == written


@pytest.mark.slow
def test_a_checkpoint_restores_on_more_devices(three, whole):
    run = evosweep.train([*SHORT, "devices=4", f"run_dir={three}"])
    attempt = run.manifest["attempts"][-1]
    assert (attempt["resumed_from"], attempt["exact"], attempt["devices"]["count"]) == (2, False, 4)
    np.testing.assert_allclose(run.members, whole.members, rtol=1e-3, atol=1e-5)


def truncate_files(folder):
    for file in filter(Path.is_file, folder.rglob("*")):
        os.truncate(file, file.stat().st_size // 2)


@pytest.mark.parametrize("damage", [shutil.rmtree, lambda step: truncate_files(step / "members")])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(three, whole, damage):
    damage(three / "checkpoints/2")
    run = evosweep.train([*SHORT, f"run_dir={three}"])
    assert run.manifest["attempts"][-1]["resumed_from"] == 1
    assert results(three) == results(whole.path)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("learner.epochs=3", r"^run_dir: .* differs in learner.epochs 2 → 3\. Choose"),
        ("generations=2", "^generations: .* never shortened"),
    ],
)
def test_a_folder_with_another_run_is_refused_and_kept(three, override, message):
    before = results(three)
    with pytest.raises(evosweep.InputError, match=message):
        evosweep.train([*SHORT, override, f"run_dir={three}"])
    assert results(three) == before


def test_a_second_process_is_refused_and_a_killed_one_resumes():
    overrides = [*ADDING, "checkpoint.every=5", "generations=100000", "run_dir=run"]
    with start(overrides) as process:
        try:
            while not Path("run/checkpoints/5").exists():
                assert process.poll() is None
                time.sleep(0.01)
            process.send_signal(signal.SIGSTOP)  # keeps the lock, and the run short
            with pytest.raises(evosweep.InputError, match="in use by another process"):
                evosweep.train(overrides)
        finally:
            process.kill()

    killed = evosweep.load_run("run")
    assert killed.status == "interrupted"
    end = f"generations={killed.members['generation'].max() + 3}"
    resumed = evosweep.train([*overrides, end])
    assert resumed.manifest["attempts"][-1]["resumed_from"] >= 5
    assert results(resumed.path) == results(evosweep.train([*overrides, end, "run_dir=whole"]).path)


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["ppo", "sac", "erl_ga"])
def test_twenty_kills_change_nothing(learner):
    """With a checkpoint after each tiny generation, most kills fall into a write."""
    overrides = tiny(learner, "checkpoint.every=1", "eval.every=1", "devices=2", "run_dir=run")
    overrides += ["trackers=[mlflow,wandb]", "cooldown=0"]  # its length is chosen afterwards
    moments = random.Random(0)
    for _ in range(20):
        earlier = checkpoints()
        with start([*overrides, "generations=100000"]) as process:
            try:
                wait_for_a_checkpoint(process, earlier)
                time.sleep(moments.uniform(0, 0.4))
            finally:
                process.kill()

    end = f"generations={evosweep.load_run('run').members['generation'].max() + 1}"
    resumed = evosweep.train([*overrides, end])
    starts = [attempt["resumed_from"] for attempt in resumed.manifest["attempts"]]
    assert len(set(starts)) == 21 and starts == sorted(starts)
    at_once = "run_dir=whole", "checkpoint.every=auto", "trackers=[]"
    assert results(resumed.path) == results(evosweep.train([*overrides, end, *at_once]).path)

    assert main(["sync", "run"]) == 0
    each_once = list(range(1, resumed.summary["generations"] + 1))
    assert [tracker.generations for tracker in both()] == [each_once] * 2


@pytest.mark.parametrize("devices", slow_if([1, 4], 4))
def test_a_restored_state_runs_the_program_of_a_new_one(devices):
    """So a resumed run finds its code in the compilation cache."""
    first, resumed = (job_of(tiny("es", f"devices={devices}")) for _ in range(2))
    given = inputs_for(1, np.zeros(1, "i4"), hp := values(first))
    new = first.population.programs.generation.lower(first_state(first, hp), given)
    restored = resumed.population.programs.generation.lower(resumed.abstract_state, given)
    assert new.as_text() == restored.as_text()
