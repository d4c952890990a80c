import json
import os
from pathlib import Path

import pytest
from study.projects import BIN, ODD, Project

from evosweep.cli.main import main


def everything(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture
def project(tmp_path):
    assert main(["init", ODD]) == 0
    return Project(tmp_path / ODD)


def test_editing_the_environment_invalidates_the_stages_that_use_it(project):
    """With no environment active, and without training: DVC is told that the runs are there."""
    project.path = os.defpath
    with project.params() as params:
        params["seeds"] = [0]
        params["common"]["use"]["env"] = "custom"
        params["arms"]["pbt"]["use"]["env"] = "hover"
        params["arms"]["random"]["env"] = {"factory": "tasks.other.make"}
    tasks = project.root / "tasks"
    (tasks / "other.py").write_bytes((tasks / "hover.py").read_bytes())
    project.run(BIN / "dvc", "repro", "compose")
    for arm in ("pbt", "random"):
        project.folder(arm).mkdir(parents=True)
    project.run(BIN / "dvc", "commit", "--force", "train")

    project.edit("tasks/hover.py", "reward=-jnp.abs(height)", "reward=-height**2")
    project.run(BIN / "dvc", "repro", "compose")
    assert list(json.loads(project.run(BIN / "dvc", "status", "--json", "train"))) == [
        "train@pbt-0"
    ]


@pytest.mark.slow
def test_a_new_project_reproduces_at_once_and_leaves_git_only_the_lock_file(project):
    project.commit()
    assert project.trains() == {"pbt-0", "pbt-1", "random-0", "random-1"}
    assert (project.root / "study/report/index.html").is_file()
    assert project.run("git", "status", "--porcelain") == "?? dvc.lock\n"
    assert project.repro() == set()
    project.edit("tasks/hover.py", "SECONDS_PER_STEP = 0.1", "SECONDS_PER_STEP = 0.2")
    assert project.trains("train@pbt-0") == {"pbt-0"}


def test_without_git_the_project_still_works(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(BIN))
    assert main(["init", "."]) == 0
    assert not Path(".git").exists()
    stages = Project(tmp_path).run(BIN / "dvc", "stage", "list", "--name-only").split()
    assert "train@pbt-0" in stages


def test_other_files_in_the_folder_are_kept():
    Path("notes.txt").write_text("mine")
    assert main(["init", "."]) == 0
    assert Path("notes.txt").read_text() == "mine" and Path("dvc.yaml").is_file()


def test_an_init_that_was_cut_short_is_completed():
    assert main(["init", "."]) == 0
    Path("params.yaml").unlink()
    assert main(["init", "."]) == 0
    assert Path("params.yaml").is_file()


@pytest.mark.parametrize("taken", ["new", "new/params.yaml", "new/tasks", "new/study/report"])
def test_nothing_is_overwritten(taken, capsys):
    Path(taken).parent.mkdir(parents=True, exist_ok=True)
    Path(taken).write_text("mine")
    before = everything()
    assert main(["init", "new"]) == 2
    assert capsys.readouterr().err.startswith(f"error: {taken} ")
    assert everything() == before
