"""A plug-in of MLflow, by which a SQLite store and its artifacts can be moved together.

MLflow has one kind of address that names no folder: `mlflow-artifacts:/PATH`, which its server
looks up in `mlartifacts/`. With this plug-in, a client that has opened the database itself looks
there too, where it would otherwise refuse the address. Nothing changes for any other store.

MLflow imports this module in the middle of its own import, so MLflow is imported only later.
"""

from pathlib import Path
from typing import Any

ROOT = "mlflow-artifacts:/"
FOLDER = "mlartifacts"


def artifact_repository(
    artifact_uri: str, tracking_uri: str | None = None, registry_uri: str | None = None
) -> Any:
    import mlflow
    import sqlalchemy
    from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
    from mlflow.store.artifact.mlflow_artifacts_repo import MlflowArtifactsRepository

    store = tracking_uri or mlflow.get_tracking_uri()
    names_a_server = artifact_uri.startswith(f"{ROOT}/")
    if names_a_server or not store.startswith("sqlite:"):
        return MlflowArtifactsRepository(artifact_uri, tracking_uri, registry_uri)
    database = Path(sqlalchemy.make_url(store).database or "").absolute()
    folder = database.parent / FOLDER / artifact_uri.removeprefix(ROOT)
    return LocalArtifactRepository(folder.as_uri(), tracking_uri, registry_uri)
