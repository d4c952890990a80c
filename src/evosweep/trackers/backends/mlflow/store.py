"""Finding or making the store, a study's experiment and a run."""

import contextlib
import logging
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mlflow
import sqlalchemy
from mlflow import MlflowClient, MlflowException
from mlflow.entities import LifecycleStage, Run, ViewType
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from evosweep.process import silence_log, variables
from evosweep.record.lock import acquire
from evosweep.trackers.backends.mlflow import databricks, moving
from evosweep.trackers.environment import project_root

logger = logging.getLogger(__name__)

RUN_ID_TAG, KIND_TAG = "evosweep.run_id", "evosweep.kind"

# The UI opens on its pages for language models, which show no runs, unless it is told otherwise.
TRAINING_VIEW = "?workflowType=machine_learning"
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}

_WITHOUT_SERVER = ("", "file", "sqlite", "postgresql", "mysql", "mssql")
_EXPERIMENTS_AT_ONCE = 100  # Databricks searches the runs of no more

_CLIENT_DEFAULTS = {
    # Left alone, the client keeps trying a dead server for four minutes a call.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    # A pooled connection would go on using a database file that has been deleted.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


def tracking_uri() -> str:
    """It may hold credentials: pass it through `redact` before anyone sees it."""
    file = database_file()
    return os.environ["MLFLOW_TRACKING_URI"].strip() if file is None else _sqlite_uri(file)


def database_file() -> Path | None:
    """The store's file, if it is SQLite. A relative path starts at the project root."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "").strip() or "sqlite:///mlflow.db"
    if not uri.startswith("sqlite:"):
        return None
    return project_root() / (sqlalchemy.make_url(uri).database or "")


def is_server() -> bool:
    """Whether the store chooses where artifacts go. Plug-ins bring schemes such as `azureml`."""
    scheme = re.split("[:+]", uri := tracking_uri())[0]
    return uri == "databricks" or (":" in uri and scheme not in _WITHOUT_SERVER)


def has_web_address() -> bool:
    return tracking_uri().startswith(("http:", "https:"))


def is_the_projects_own() -> bool:
    return (file := database_file()) is not None and file.parent == project_root()


def check_model_name(name: str) -> None:
    databricks.check_model_name(name, mlflow.get_registry_uri())


def artifact_folder() -> Path:
    """Where artifacts go when no server takes them. MLflow would use the working folder."""
    file = database_file()
    return (project_root() if file is None else file.parent) / "mlartifacts"


@contextlib.contextmanager
def connect() -> Iterator[MlflowClient]:
    """A client of the project's store, which is made if need be."""
    # Its errors reach us as exceptions, and its log can quote credentials.
    silence_log("mlflow")
    with variables(**{k: v for k, v in _CLIENT_DEFAULTS.items() if k not in os.environ}):
        if file := database_file():
            _create_database(file)
            moving.repair(file, artifact_folder())
        yield MlflowClient(tracking_uri())


def find_run(client: MlflowClient, run_id: str, experiment_id: str | None = None) -> Run | None:
    """The MLflow run that mirrors a manifest's `run_id`, in one experiment or in any."""
    query = f"tags.`{RUN_ID_TAG}` = '{run_id}'"
    for ids in [[experiment_id]] if experiment_id else _experiment_ids(client):
        for found in _pages(client.search_runs, ids, query, max_results=1):
            return found[0]
    return None


def restore_run(client: MlflowClient, run_id: str, experiment_id: str) -> Run | None:
    """Takes a deleted mirror back, which may hold the only checkpoint that is left."""
    query = f"tags.`{RUN_ID_TAG}` = '{run_id}'"
    deleted = ViewType.DELETED_ONLY
    for found in _pages(client.search_runs, [experiment_id], query, deleted, max_results=1):
        client.restore_run(found[0].info.run_id)
        return found[0]
    return None


def runs_of_kind(client: MlflowClient, experiment_id: str, kind: str) -> list[Run]:
    query = f"tags.`{KIND_TAG}` = '{kind}'"
    pages = _pages(client.search_runs, [experiment_id], query, max_results=1000)
    return [run for page in pages for run in page]


def latest_runs_page(client: MlflowClient) -> str:
    """Within the UI, the runs of the experiment in which one began last."""
    newest = [
        run for ids in _experiment_ids(client) for run in client.search_runs(ids, max_results=1)
    ]
    if not newest:
        return f"#/experiments{TRAINING_VIEW}"
    run = max(newest, key=lambda run: run.info.start_time)
    return f"#/experiments/{run.info.experiment_id}/runs{TRAINING_VIEW}"


def _experiment_ids(client: MlflowClient) -> Iterator[list[str]]:
    for page in _pages(client.search_experiments, max_results=_EXPERIMENTS_AT_ONCE):
        yield [experiment.experiment_id for experiment in page]


def _pages(search: Callable[..., Any], *arguments: Any, max_results: int) -> Iterator[list[Any]]:
    """Those that hold something. A server may send an empty page that is not the last."""
    token = None
    while True:
        if page := search(*arguments, max_results=max_results, page_token=token):
            yield page
        if not (token := page.token):
            return


def study_experiment(client: MlflowClient, study: str) -> str:
    """The id of the study's experiment, which is made if need be."""
    study = databricks.experiment_name(study, tracking_uri())
    with _store_lock():
        experiment = client.get_experiment_by_name(study)
        if experiment is not None and experiment.lifecycle_stage == LifecycleStage.ACTIVE:
            return experiment.experiment_id
        if experiment is not None:
            _free_name(client, experiment.experiment_id, study)
        try:
            artifacts = None if is_server() else artifact_folder().as_uri()
            return client.create_experiment(study, artifacts, _EXPERIMENT_TAGS)
        except MlflowException:
            # A server's clients share no lock, so another may have been quicker.
            if (experiment := client.get_experiment_by_name(study)) is None:
                raise
            return experiment.experiment_id


def _free_name(client: MlflowClient, experiment_id: str, name: str) -> None:
    """A deleted experiment keeps its name, and only an active one can be renamed."""
    new_name = f"{name} (deleted, {time.strftime('%Y-%m-%d %H:%M:%S')}, id {experiment_id})"
    client.restore_experiment(experiment_id)
    client.rename_experiment(experiment_id, new_name)
    client.delete_experiment(experiment_id)
    logger.info("MLflow's deleted experiment '%s' is now '%s', to free its name.", name, new_name)


def _create_database(file: Path) -> None:
    """MLflow's migrations survive neither a rival nor a kill, so they run aside."""
    if _has_content(file):
        return
    with _store_lock():
        if not _has_content(file):
            with tempfile.TemporaryDirectory(prefix=f"{file.name}.", dir=file.parent) as aside:
                partial = Path(aside) / file.name
                # As a URI, because MLflow pastes this folder into SQL, where quotes would break it.
                SqlAlchemyStore(_sqlite_uri(partial), artifact_folder().as_uri())
                partial.replace(file)


def _has_content(file: Path) -> bool:
    return file.exists() and file.stat().st_size > 0


def _store_lock() -> contextlib.AbstractContextManager[object]:
    file = database_file()
    return contextlib.nullcontext() if file is None else acquire(Path(f"{file}.lock"))


def _sqlite_uri(file: Path) -> str:
    return sqlalchemy.URL.create("sqlite", database=str(file)).render_as_string()
