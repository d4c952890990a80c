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
from urllib.parse import urlparse
from urllib.request import url2pathname

import mlflow
import sqlalchemy
from mlflow import MlflowClient, MlflowException
from mlflow.entities import Experiment, LifecycleStage, Run, ViewType
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from evosweep.core.errors import InputError
from evosweep.process import silence_log, variables
from evosweep.record.files import acquire
from evosweep.trackers import mlflow_plugin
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
    is_catalog = re.match(r"(databricks-uc|uc)($|:)", mlflow.get_registry_uri())
    if is_catalog and not re.fullmatch(r"[^.\s]+\.[^.\s]+\.[^.\s]+", name):
        raise InputError(
            f"--register: the registry is a Unity Catalog, where a model is named "
            f"catalog.schema.model, without spaces. Got {name!r}."
        )


def artifact_folder() -> Path:
    """Where artifacts go when no server takes them. MLflow would use the working folder."""
    file = database_file()
    return (project_root() if file is None else file.parent) / mlflow_plugin.FOLDER


@contextlib.contextmanager
def connect() -> Iterator[MlflowClient]:
    """A client of the project's store, which is made if need be."""
    # Its errors reach us as exceptions, and its log can quote credentials.
    silence_log("mlflow")
    with variables(**{k: v for k, v in _CLIENT_DEFAULTS.items() if k not in os.environ}):
        if file := database_file():
            _create_database(file)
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
        yield [each.experiment_id for each in page if not _is_left_behind(client, each)]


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
    name = _experiment_name(study)
    with _store_lock():
        experiment = client.get_experiment_by_name(name)
        if experiment is not None:
            if experiment.lifecycle_stage != LifecycleStage.ACTIVE:
                # It keeps its name, and only an active one can be renamed.
                client.restore_experiment(experiment.experiment_id)
                _free_name(client, experiment, "deleted")
                client.delete_experiment(experiment.experiment_id)
            elif _is_left_behind(client, experiment):
                _free_name(client, experiment, "before the store moved")
            else:
                return experiment.experiment_id
        try:
            return client.create_experiment(name, _artifact_location(), _EXPERIMENT_TAGS)
        except MlflowException:
            # A server's clients share no lock, so another may have been quicker.
            experiment = client.get_experiment_by_name(name)
            if experiment is None:
                raise
            return experiment.experiment_id


def _experiment_name(study: str) -> str:
    """On Databricks it is a path: the study's name if that is one, or else in one's home."""
    uri = tracking_uri()
    if not re.match(r"databricks($|:)", uri) or study.startswith("/"):
        return study

    from databricks.sdk import WorkspaceClient

    user = WorkspaceClient(profile=urlparse(uri).netloc or None).current_user.me()
    return f"/Users/{user.user_name}/{study.replace('/', '_')}"


def _artifact_location() -> str | None:
    if is_server():
        return None
    return artifact_folder().as_uri() if database_file() is None else mlflow_plugin.ROOT


def _is_left_behind(client: MlflowClient, experiment: Experiment) -> bool:
    """Whether its artifacts have the absolute address of a place that the store has left.

    Earlier releases gave such addresses, which MLflow cannot change. The default experiment tells
    where the store was made. Any other place is somebody's choice for an experiment of their own.
    """
    location = experiment.artifact_location
    if database_file() is None or not location.startswith("file:"):
        return False
    if client.get_experiment("0").artifact_location != f"{location}/0":
        return False
    folder = Path(url2pathname(urlparse(location).path))
    return folder.name == mlflow_plugin.FOLDER and folder.resolve() != artifact_folder().resolve()


def _free_name(client: MlflowClient, experiment: Experiment, why: str) -> None:
    name, number = experiment.name, experiment.experiment_id
    new_name = f"{name} ({why}, {time.strftime('%Y-%m-%d %H:%M:%S')}, id {number})"
    client.rename_experiment(number, new_name)
    logger.info("MLflow's experiment '%s' is now '%s', to free its name.", name, new_name)


def _create_database(file: Path) -> None:
    """MLflow's migrations survive neither a rival nor a kill, so they run aside."""
    if _has_content(file):
        return
    with _store_lock():
        if not _has_content(file):
            with tempfile.TemporaryDirectory(prefix=f"{file.name}.", dir=file.parent) as aside:
                partial = Path(aside) / file.name
                # A client would give the default experiment an address in the working folder.
                SqlAlchemyStore(_sqlite_uri(partial), mlflow_plugin.ROOT)
                partial.replace(file)


def _has_content(file: Path) -> bool:
    return file.exists() and file.stat().st_size > 0


def _store_lock() -> contextlib.AbstractContextManager[object]:
    file = database_file()
    return contextlib.nullcontext() if file is None else acquire(Path(f"{file}.lock"))


def _sqlite_uri(file: Path) -> str:
    return sqlalchemy.URL.create("sqlite", database=str(file)).render_as_string()
