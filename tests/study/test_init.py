import os
import re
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


@pytest.mark.slow
def test_a_new_project_reproduces_at_once_and_leaves_git_only_the_lock_file(project):
    """With no environment active."""
    project.commit()
    project.path = os.defpath
    runs = [f"{arm}/seed-{seed}" for arm in ("search", "single") for seed in (0, 1)]
    assert project.work_of(lambda: project.run(BIN / "dvc", "repro")) == dict.fromkeys(
        runs, "trained"
    )
    assert "Was the search worth it?" in (project.root / "study/report/index.html").read_text()
    assert project.run("git", "status", "--porcelain") == "?? dvc.lock\n"


def test_dvc_reads_a_new_project_as_a_stage_for_each_run_before_the_report(project):
    graph = project.run(BIN / "dvc", "dag", "--dot")
    runs = [f"train@{arm}-{seed}" for arm in ("search", "single") for seed in (0, 1)]
    edges = set(re.findall(r'"(.+)" -> "(.+)"', graph))
    assert edges == {
        *(("compose", stage) for stage in (*runs, "report", "publish")),
        *((run, stage) for run in runs for stage in ("report", "publish")),
        ("report", "publish"),
    }


@pytest.mark.slow
def test_without_git_the_project_still_works(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(BIN))
    assert main(["init", "."]) == 0
    assert not Path(".git").exists()
    stages = Project(tmp_path).run(BIN / "dvc", "stage", "list", "--name-only").split()
    assert "train@search-0" in stages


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
