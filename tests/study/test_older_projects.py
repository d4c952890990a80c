"""Projects that `evosweep init` of an earlier release made, and in which it ran `dvc repro`.

An archive has the project's files, its DVC cache and its outputs, with a small study.
"""

import shutil
from pathlib import Path

import pytest
from study.projects import Project, code_blocks

pytestmark = pytest.mark.slow

OWN_FILES = ("dvc.yaml", "pipelines/*", ".dvcignore")


@pytest.fixture
def project(request, tmp_path):
    archive = f"project_of_{getattr(request, 'param', '0.2')}.tar.gz"
    shutil.unpack_archive(Path(__file__).with_name(archive), tmp_path / "old")
    project = Project(tmp_path / "old")
    project.commit()
    return project


def test_one_of_0_2_works_as_it_is_and_then_takes_the_new_stages_without_training(project):
    kept = {file: file.read_bytes() for file in project.root.glob("study/.kept/*/*.parquet")}
    assert project.work() == dict.fromkeys(["pbt/seed-0", "reads/seed-0"], "trained")

    (project.root / "tasks/peak.json").rename(project.root / "peak.json")
    project.edit("tasks/toy.py", "tasks/peak.json", "peak.json")
    assert project.work("train") == {}
    project.edit("peak.json", "50", "0.5")  # on which no stage depends
    assert project.work("train") == {"reads/seed-0": "trained"}
    assert project.run("git", "status", "--porcelain", *OWN_FILES) == ""

    project.run("bash", "-euc", code_blocks("../CHANGELOG.md", "### Studies")[0])
    assert project.work() == {}
    assert kept and all(file.read_bytes() == content for file, content in kept.items())


@pytest.mark.parametrize("project", ["0.1", "0.2"], indirect=True)
def test_its_results_can_be_kept(project):
    with project.params() as params:
        params["arms"].pop("sac", None)  # of which 0.1 had not yet trained all runs
    take, keep = code_blocks("../CHANGELOG.md", "### Studies")
    project.run("bash", "-euc", take + keep)
    assert project.repro("train") == set()
