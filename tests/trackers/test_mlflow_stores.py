"""MLflow stores that are moved, large, or a provider's."""

import shutil
from pathlib import Path

import pytest
from mlflow.tracking._tracking_service import utils as tracking_utils
from trackers.records import Training
from trackers.servers import DatabricksServer
from trackers.stores import mlflow_runs

from evosweep import InputError, load_run
from evosweep.cli.main import main
from evosweep.policy.exporting import check_registrable
from evosweep.trackers.backends.mlflow import connect, find_run, models
from evosweep.trackers.backends.mlflow import store as mlflow_store
from evosweep.trackers.mirror import sync

pytestmark = pytest.mark.usefixtures("without_figures")


@pytest.fixture
def in_project(tmp_path, monkeypatch):
    def enter(name):
        monkeypatch.chdir(tmp_path / name)
        tracking_utils._artifact_repos_cache.clear()  # as in a new process

    return enter


def test_a_store_that_is_moved_or_copied_takes_its_artifacts_along(store, tmp_path, in_project):
    old, new, copy = (tmp_path / name for name in ("old é 100%", "new", "copy"))
    old.mkdir()
    shutil.move("mlflow.db", old)
    in_project(old)
    run_id = load_run(Training("run").finish()).manifest["run_id"]
    sync(Path("run"), ["mlflow"])
    models.register(Path("run/policy"), "model", run_id)
    with connect() as client:
        theirs = client.create_experiment("theirs", (tmp_path / "elsewhere").as_uri())

    old.rename(new)
    in_project(new)
    sync(Training("later").finish(), ["mlflow"])
    assert not old.exists()
    shutil.copytree(new, copy)
    in_project(copy)
    with connect():
        shutil.rmtree(new)

    assert [run.files["policy/weights.safetensors"] for run in mlflow_runs()] == [b"weights 4"] * 2
    with connect() as client:
        logged = client.get_logged_model(client.get_model_version("model", "1").source[8:])
        for address in (
            client.get_model_version_download_uri("model", "1"),
            logged.artifact_location,
        ):
            assert address.startswith((copy / "mlartifacts").as_uri())
        assert client.get_experiment(theirs).artifact_location.endswith("/elsewhere")


def test_artifacts_that_stay_behind_their_database_keep_their_address(store, tmp_path, in_project):
    sync(Training("run").finish(), ["mlflow"])
    Path("new").mkdir()
    shutil.move("mlflow.db", "new")
    in_project("new")
    assert mlflow_runs()[0].files["policy/weights.safetensors"] == b"weights 4"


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
    assert "mlartifacts" not in experiment.artifact_location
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
