"""A simulator in a study, a sweep and a Slurm job."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import toy_simulators
from clusters.machines import Machine, start_slurm
from simulators.playing import simulated
from study.projects import REPOSITORY, toy_project
from sweeps.commands import results, runs, train

import evosweep

pytestmark = pytest.mark.slow

ES = [x for x in simulated("es", "env.factory=own.walk", "generations=2") if x != "run_dir=run"]


@pytest.fixture(autouse=True)
def _own_simulator(_own_working_folder):
    shutil.copy(toy_simulators.__file__, "own.py")


def test_a_study_retrains_for_other_code_but_not_for_other_workers(tmp_path):
    common = {"use": {"learner": "es", "env": "custom"}, "env": {"factory": "tasks.own.walk"}}
    common |= {"generations": 2, "learner": {"candidates": 8}, "devices": 1}
    project = toy_project(tmp_path / "project", common=common, arms={"es": {}})
    shutil.copy("own.py", project.root / "tasks")
    assert project.work() == {"es/seed-0": "trained"}
    assert (project.root / "study/report/index.html").is_file()
    with project.params() as params:
        params["common"]["env"]["workers"] = 1
    assert project.plan()["es/seed-0"][0] == "up to date"
    project.edit("tasks/own.py", "normal(0, 0.01)", "normal(0, 0.02)")
    action, why = project.plan()["es/seed-0"]
    assert action == "train" and "tasks/own.py has changed" in why


def test_a_task_with_a_success_metric_goes_from_a_study_to_an_exported_policy(tmp_path):
    common = {"use": {"learner": "ppo", "env": "custom"}, "env": {"factory": "tasks.ferry.make"}}
    common |= {"fitness": "landed", "population": 8, "generations": 4, "devices": 1}
    both = ["mlflow", "wandb"]
    project = toy_project(tmp_path / "project", common=common, arms={"ppo": {}}, trackers=both)
    shutil.copy(REPOSITORY / "examples/ferry.py", project.root / "tasks")
    project.repro()
    run = project.record("ppo")
    assert run.summary["champion"]["metrics"]["landed"] > 0.5
    assert "landed" in (project.root / "study/report/index.html").read_text()
    assert (project.root / "mlflow.db").is_file() and any(project.root.glob("wandb/offline-run-*"))

    project.run("evosweep", "export", str(run.path), "--out", "out")
    obs = np.array([[0.5, -1, 0.1]], "f4")
    exported = onnxruntime.InferenceSession(project.root / "out/policy.onnx")
    [action] = exported.run(["action"], {"obs": obs})
    np.testing.assert_allclose(action, evosweep.load_policy(run.path).act(obs)[0], atol=1e-5)


def test_the_jobs_of_a_sweep_have_workers_of_their_own():
    assert train("-m", *ES, "cluster=local", "env.workers=2", "+env.params.stride=0.1,0.3") == 0
    slow, quick = sorted(runs(), key=lambda run: run.config["env"]["params"]["stride"])
    assert slow.status == quick.status == "finished"
    assert results(slow.path) != results(quick.path)


def test_a_slurm_job_gives_what_a_run_here_does():
    launcher = "cluster=slurm", "hydra.launcher.cpus_per_task=2", "hydra.launcher.mem_gb=2"
    with Machine() as machine:
        start_slurm(machine)
        with machine.train(*ES, "env.workers=2", *launcher) as sweep:
            assert sweep.wait(300) == 0
    [run] = runs()
    assert train(*ES, "run_dir=here") == 0
    assert results(run.path) == results(Path("here"))
