"""A project that `evosweep init` of release 0.1 made, and in which that release ran `dvc repro`.

The archive has its files, its DVC cache and its outputs, with a smaller study than the sample.
The last of its four runs, `sac/seed-1`, is still to be trained.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from study.projects import Project, shell_blocks

pytestmark = pytest.mark.slow

OWN_FILES = ("dvc.yaml", "pipelines/*", ".dvcignore")


@pytest.fixture
def project(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("project_of_0.1.tar.gz"), tmp_path / "old")
    project = Project(tmp_path / "old")
    project.commit()
    return project


def has_mixed_versions(project):
    flags = pd.read_csv(project.root / "study/report/comparison.csv")["flags"]
    return flags.str.contains("mixed versions").any()


def test_it_reproduces_unchanged_and_then_takes_the_new_stages_without_training(project):
    assert project.work() == {"sac/seed-1": "trained"}
    assert has_mixed_versions(project)

    with project.params() as params:  # any edit has `compose` see the new release
        params["seeds"] = [1]
        params["arms"]["sac"]["generations"] = 3
    assert project.work("train") == {"pbt/seed-1": "trained", "sac/seed-1": "continued"}
    assert project.record("sac", 1).config["learner"]["normalize_observations"] is False
    assert project.run("git", "status", "--porcelain", *OWN_FILES) == ""

    project.run("bash", "-euc", shell_blocks("studies.md", "## A project of evosweep 0.1")[0])
    with project.params() as params:  # as the manual says
        params["common"].update(first_draw="uniform", fitness_rounds=1, champion={"finalists": 1})
        params["arms"]["sac"]["learner"] = dict(
            normalize_observations=False, normalize_rewards=False
        )
    assert project.work() == {}
    assert not has_mixed_versions(project)
    assert (project.root / "study/watched.txt").is_file()


def test_its_results_can_be_kept(project):
    with project.params() as params:
        del params["arms"]["sac"]
    take, keep = shell_blocks("studies.md", "## A project of evosweep 0.1")
    project.run("bash", "-euc", take + keep)
    assert project.repro("train") == set()
