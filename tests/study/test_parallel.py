"""`evosweep study run`, with real DVC."""

import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from jaxlib.xla_client import generate_pjrt_gpu_plugin_options
from study.projects import ODD, starts, toy_project

from evosweep import process
from evosweep.cli.main import main
from evosweep.study.training import Scripts, StudyJob

RUN = ("evosweep", "study", "run")


def statuses(output):
    """The columns of the closing table, by run."""
    lines = output[output.index("run  ") :].splitlines()
    action, status = lines[0].index("action"), lines[0].index("status")
    return {line[:action].strip(): line[status:] for line in lines[1:] if "/seed-" in line[:action]}


def test_a_folder_without_a_study_and_a_count_of_no_jobs_are_named(capsys):
    assert main(["study", "run"]) == 2
    assert "has no dvc.yaml" in capsys.readouterr().err
    toy_project(Path.cwd())
    assert main(["study", "run", "--jobs", "0"]) == 2
    assert "--jobs: expected at least 1" in capsys.readouterr().err
    Path("dvc.yaml").write_text("stages: {prepare: {cmd: 'true'}}")
    assert main(["study", "run"]) == 2
    assert "dvc.yaml lacks the stage train" in capsys.readouterr().err


def test_runs_that_go_side_by_side_each_get_gpus_that_are_free():
    Path("pipelines").mkdir()
    Path("pipelines/run.sh").write_text(
        'echo "$CUDA_VISIBLE_DEVICES" > "seen-$5"\n'
        'while [ "$5" = 0 ] && [ ! -e seen-2 ]; do sleep 0.05; done\n'
    )
    arm = SimpleNamespace(name="arm")
    trials = [SimpleNamespace(arm=arm, seed=seed, name=seed, stage="train") for seed in "012"]
    jobs = [StudyJob({}, (), None, trial, None) for trial in trials]
    assert not any(reason for _, reason in Scripts(2, gpus=list("4567")).launch(jobs))
    assert [Path(f"seen-{seed}").read_text() for seed in "012"] == ["4,5\n", "6,7\n", "6,7\n"]


def test_a_command_that_trains_nothing_takes_no_gpus_memory_ahead(monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    for command, preallocates in (("resume", True), ("evaluate", False)):
        with process.restored():
            assert main([command, "nowhere"]) == 2
            assert generate_pjrt_gpu_plugin_options().get("preallocate", True) == preallocates


@pytest.mark.slow
def test_runs_go_side_by_side_and_one_that_fails_leaves_the_others_to_finish(tmp_path):
    """The launcher waits until two runs have started, and refuses one while `broken` is there."""
    launcher, broken = tmp_path / "launch", tmp_path / "broken"
    broken.touch()
    launcher.write_text(
        'echo "$DVC_STAGE" >> launched\n'
        'while [ "$(wc -l < launched)" -lt 2 ]; do sleep 0.1; done\n'
        'if [ "$DVC_STAGE" = train@pbt-0 ] && [ -e ../broken ]; then echo no node; exit 1; fi\n'
        'exec "$@"\n'
    )
    confirm = {"tuned": {"of": "pbt", "take": "values"}}
    project = toy_project(tmp_path / ODD, confirm=confirm)
    command = *RUN, "--jobs", "2", "--launcher", f"timeout 200 sh {launcher}"

    first = statuses(project.run(*command, status=1))
    assert first["pbt/seed-0"].startswith("failed") and "no node" in first["pbt/seed-0"]
    assert first[f"{ODD}/seed-0"].startswith("finished")
    assert first["tuned/seed-1000"].endswith("it needs pbt")
    assert list(project.records()) == [f"{ODD}/seed-0"]

    broken.unlink()
    work = project.work_of(lambda: project.run(*command))
    assert work == {"pbt/seed-0": "trained", "tuned/seed-1000": "trained"}
    launched = (project.root / "launched").read_text().splitlines()
    assert launched[2:] == ["train@pbt-0", "confirm@tuned"]
    assert (project.root / "study/report/index.html").is_file()
    assert project.repro() == {"choose@tuned"}  # which, like `compose`, always runs


@pytest.mark.slow
def test_a_signal_stops_the_runs_at_a_checkpoint_and_the_same_command_goes_on(tmp_path):
    endless = {"generations": 10**6, "checkpoint": {"every": 10}, "eval": {"every": 0}}
    project = toy_project(tmp_path / ODD, arms={"pbt": endless})
    with subprocess.Popen(
        RUN, cwd=project.root, env=project.environment(), stdout=subprocess.PIPE, text=True
    ) as process:
        while not any(project.root.glob("study/staging/*/checkpoints/*0")):
            assert process.poll() is None
            time.sleep(0.05)
        process.terminate()
        assert statuses(process.communicate()[0])["pbt/seed-0"].startswith("interrupted")
    assert process.returncode == 128 + signal.SIGTERM

    [checkpoints] = project.root.glob("study/staging/*/checkpoints")
    done = max(int(folder.name) for folder in checkpoints.iterdir())
    with project.params() as params:
        params["arms"]["pbt"]["generations"] = done + 1
    assert statuses(project.run(*RUN))["pbt/seed-0"].startswith("finished")
    assert starts(project.record("pbt")) == [0, done]
