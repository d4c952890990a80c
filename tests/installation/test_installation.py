"""Installing as a user does. These tests need the package index that pip and uv are set up for."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from study.projects import BIN, ODD, REPOSITORY, Project, copy_checkout, toy_checkout

from evosweep.record.reader import find_runs, load_run

pytestmark = pytest.mark.slow

PYTHONS = ("3.11", "3.13")
EXTRAS = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"][
    "optional-dependencies"
]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """What pip is given. The wheel is built from the source distribution, as for a release."""
    checkout = copy_checkout(tmp_path_factory.mktemp("sources") / "evosweep")
    checkout.commit()
    checkout.run("uv", "build", "--quiet", "--python", sys.executable)
    [wheel] = checkout.root.glob("dist/*.whl")
    return {"wheel": wheel, "git": f"git+{checkout.root.as_uri()}"}


@pytest.fixture(scope="module", params=PYTHONS)
def environment(request, tmp_path_factory):
    """One per Python, so that the dependencies are installed once for both sources."""
    folder = tmp_path_factory.mktemp("environment")
    subprocess.run([interpreter(request.param), "-m", "venv", folder], check=True)
    yield folder
    shutil.rmtree(folder)


def interpreter(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    for path in filter(None, found):
        if subprocess.run([path, "-V"], capture_output=True, check=False).returncode == 0:
            return path
    pytest.skip(f"needs Python {version}")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_plain_pip_gives_train_and_a_project_that_reproduces(
    environment, sources, source, tmp_path
):
    outside = Project(tmp_path, f"{environment / 'bin'}{os.pathsep}{os.defpath}")
    outside.run("pip", "uninstall", "--yes", "--quiet", "evosweep")
    outside.run("pip", "install", "--no-compile", "--quiet", sources[source])
    assert outside.run("python", "-c", "import evosweep; print(evosweep.__file__)").startswith(
        str(environment)
    )

    outside.run("evosweep", "train", "population=2", "generations=2", "steps_per_generation=1")
    [run] = map(load_run, find_runs([tmp_path / "runs"]))
    assert run.status == "finished"
    assert (tmp_path / "mlflow.db").is_file() and list(tmp_path.glob("wandb/offline-run-*"))

    outside.run("evosweep", "init", ODD)
    project = Project(tmp_path / ODD, outside.path)
    with project.params() as params:
        params["seeds"] = [0]
        del params["arms"]["single"]
    assert project.repro() == {"train@search-0", "report", "publish"}
    assert project.record("search").status == "finished"


def test_make_repro_works_in_a_source_archive(tmp_path):
    """It borrows the environment that `make install` has made for these tests."""
    archive = toy_checkout(tmp_path / ODD, arms={"one": {}})
    archive.path = os.defpath
    (archive.root / ".venv").symlink_to(BIN.parent)
    archive.run("make", "--assume-old=.venv/installed", "repro")
    assert archive.record("one").manifest["git"]["commit"] is None
    assert (archive.root / "study/report/index.html").is_file()


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("extra", EXTRAS)
def test_each_extra_resolves(extra, python):
    command = [BIN / "uv", "pip", "compile", REPOSITORY / "pyproject.toml", "--extra", extra]
    command += ["--python", sys.executable, "--python-version", python]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    # A dependency's own extra that does not exist is only a warning.
    assert "does not have an extra" not in done.stderr
