"""Projects that `evosweep init` of an earlier release made, and in which it ran `dvc repro`.

An archive has the project's files, its DVC cache and its outputs, with a small study. That of 0.1
has still to train the last of its four runs, `sac/seed-1`.
"""

import shutil
from pathlib import Path

import pytest
from study.projects import Project, shell_blocks

pytestmark = pytest.mark.slow

OWN_FILES = ("dvc.yaml", "pipelines/*", ".dvcignore")


def project_of(release, tmp_path):
    shutil.unpack_archive(
        Path(__file__).with_name(f"project_of_{release}.tar.gz"), tmp_path / "old"
    )
    project = Project(tmp_path / "old")
    project.commit()
    return project


def test_one_of_0_2_works_as_it_is_and_then_takes_the_new_stages_without_training(tmp_path):
    project = project_of("0.2", tmp_path)
    assert project.work() == dict.fromkeys(["pbt/seed-0", "reads/seed-0"], "trained")

    (project.root / "tasks/peak.json").rename(project.root / "peak.json")
    project.edit("tasks/toy.py", "tasks/peak.json", "peak.json")
    assert project.work("train") == {}
    project.edit("peak.json", "50", "0.5")  # on which no stage depends
    assert project.work("train") == {"reads/seed-0": "trained"}
    assert project.run("git", "status", "--porcelain", *OWN_FILES) == ""

    project.run("bash", "-euc", shell_blocks("../CHANGELOG.md", "### Studies")[0])
    assert project.work() == {}


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_its_results_can_be_kept(release, tmp_path):
    project = project_of(release, tmp_path)
    with project.params() as params:
        params["arms"].pop("sac", None)
    take, keep = shell_blocks("../CHANGELOG.md", "### Studies")
    project.run("bash", "-euc", take + keep)
    assert project.repro("train") == set()
