"""MLflow stores that are moved, large, or a provider's."""

import re
import shutil
from pathlib import Path

import mlflow
import pytest
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.tracking._tracking_service import utils as tracking_utils
from trackers.records import Training
from trackers.servers import DatabricksServer
from trackers.stores import mlflow_runs

from evosweep import InputError, load_run
from evosweep.cli.main import main
from evosweep.policy.exporting import check_registrable
from evosweep.trackers.backends.mlflow import models
from evosweep.trackers.backends.mlflow import store as mlflow_store
from evosweep.trackers.backends.mlflow.store import connect, find_run
from evosweep.trackers.mirror import sync

pytestmark = pytest.mark.usefixtures("without_figures")


@pytest.fixture
def in_project(tmp_path, monkeypatch):
    def enter(name):
        monkeypatch.chdir(tmp_path / name)
        tracking_utils._artifact_repos_cache.clear()  # as in a new process

    return enter


def test_a_store_that_is_moved_or_copied_takes_its_artifacts_along(store, tmp_path, in_project):
    old, new, copy = (tmp_path / name for name in ("old é 100%", "new", "copy '%41"))
    old.mkdir()
    shutil.move("mlflow.db", old)
    in_project(old)
    run_id = load_run(Training("run").finish()).manifest["run_id"]
    sync(Path("run"), ["mlflow"])
    models.register(Path("run/policy"), "model", run_id)

    old.rename(new)
    in_project(new)
    sync(Training("later").finish(), ["mlflow"])
    assert not old.exists()
    shutil.copytree(new, copy)
    shutil.rmtree(new)
    in_project(copy)

    assert [run.files["policy/weights.safetensors"] for run in mlflow_runs()] == [b"weights 4"] * 2
    model = mlflow.artifacts.download_artifacts("models:/model/1", dst_path="model")
    assert Path(model, "weights.safetensors").read_text() == "weights 4"


def test_a_store_outside_the_working_folder_keeps_its_artifacts_and_models(store, monkeypatch):
    monkeypatch.setenv("DVC_ROOT", str(Path.cwd()))
    run = Training("run").finish().absolute()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    sync(run, ["mlflow"])
    models.register(run / "policy", "model", load_run(run).manifest["run_id"])
    assert not list(Path().iterdir())
    assert len(list(Path("../mlartifacts").rglob("weights.safetensors"))) == 2


@pytest.mark.slow
def test_a_copied_store_with_absolute_addresses_gets_its_runs_anew(tmp_path, in_project):
    (tmp_path / "old").mkdir()
    in_project("old")
    artifacts = tmp_path / "old/mlartifacts"
    SqlAlchemyStore(f"sqlite:///{tmp_path}/old/mlflow.db", artifacts.as_uri())
    with connect() as client:
        client.create_experiment("a study", artifacts.as_uri())
        client.create_experiment("theirs", (tmp_path / "shared/mlartifacts").as_uri())
    run_id = load_run(Training("run").finish()).manifest["run_id"]
    sync(Path("run"), ["mlflow"])
    assert mlflow_runs()[0].raw.info.artifact_uri.startswith(artifacts.as_uri())

    shutil.copytree(tmp_path / "old", tmp_path / "copy")
    before = set(artifacts.rglob("*"))
    in_project("copy")
    assert not models.is_mirrored(run_id)
    sync(Path("run"), ["mlflow"])
    sync(Training("other", study="theirs").finish(), ["mlflow"])
    files = {run.study: run.files for run in mlflow_runs()}
    assert files["a study"]["policy/weights.safetensors"] == b"weights 4"
    assert len(files) == 3 and (tmp_path / "shared").exists()
    assert set(artifacts.rglob("*")) == before


def test_a_run_is_found_on_any_page_of_experiments(store, monkeypatch):
    monkeypatch.setattr(mlflow_store, "_EXPERIMENTS_AT_ONCE", 2)
    with connect() as client:
        for number in range(5):
            tags = {mlflow_store.RUN_ID_TAG: f"run{number}"}
            client.create_run(client.create_experiment(f"study {number}"), tags=tags)
        assert all(find_run(client, f"run{number}") for number in range(5))
        assert find_run(client, "run5") is None


@pytest.mark.parametrize(
    ("uri", "is_server"),
    [
        ("azureml://127.0.0.1/mlflow/v1.0/workspaces/ours", True),
        ("arn:aws:sagemaker:region:0:mlflow-tracking-server/ours", True),
        ("databricks", True),
        ("databricks://profile", True),
        ("https://127.0.0.1", True),
        ("postgresql+psycopg2://127.0.0.1/mlflow", False),
        ("sqlite:///other.db", False),
        ("mlruns", False),
    ],
)
def test_which_stores_keep_their_own_artifacts(monkeypatch, uri, is_server):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert mlflow_store.is_server() is is_server


def test_a_plug_ins_store_gets_no_folder_of_this_machine(store, monkeypatch, capsys):
    with connect() as client:  # which stands in for the plug-in's
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "azureml://127.0.0.1/ours")
        experiment = client.get_experiment(mlflow_store.study_experiment(client, "a study"))
    assert not re.search("mlartifacts|mlflow-artifacts", experiment.artifact_location)
    assert main(["ui"]) == 0
    assert "its provider" in capsys.readouterr().err


@pytest.fixture
def databricks(monkeypatch, tmp_path):
    with DatabricksServer() as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
        monkeypatch.setenv("DATABRICKS_HOST", server.url)
        monkeypatch.setenv("DATABRICKS_TOKEN", "t0ken")
        monkeypatch.setenv("DATABRICKS_AUTH_TYPE", "pat")  # or it would look for a cloud's
        monkeypatch.setenv("DATABRICKS_CONFIG_FILE", str(tmp_path / "none"))
        yield server
        server.shutdown()


@pytest.mark.slow
def test_on_databricks_an_experiment_is_a_path(databricks):
    with connect() as client:
        for study in ("a/study", "/Shared/ours"):
            mlflow_store.study_experiment(client, study)
    names = [experiment["name"] for experiment in databricks.experiments]
    assert names == ["/Users/me@lab.example/a_study", "/Shared/ours"]
    assert not any("artifact_location" in experiment for experiment in databricks.experiments)


def test_on_databricks_a_models_name_has_three_levels(databricks, monkeypatch):
    run = Training("run").finish()
    with pytest.raises(InputError, match=r"--register: .* catalog\.schema\.model"):
        check_registrable(run, "hover")
    check_registrable(run, "main.default.hover")
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "sqlite:///registry.db")
    check_registrable(run, "hover")
