"""The names that MLflow on Databricks asks for."""

import re
from urllib.parse import urlparse

from evosweep.core.errors import InputError


def experiment_name(study: str, tracking_uri: str) -> str:
    """There, it is a path in the workspace: the study's name if that is one, or in one's home."""
    if not re.match(r"databricks($|:)", tracking_uri) or study.startswith("/"):
        return study

    from databricks.sdk import WorkspaceClient

    user = WorkspaceClient(profile=urlparse(tracking_uri).netloc or None).current_user.me()
    return f"/Users/{user.user_name}/{study.replace('/', '_')}"


def check_model_name(name: str, registry_uri: str) -> None:
    is_catalog = re.match(r"(databricks-uc|uc)($|:)", registry_uri)
    if is_catalog and not re.fullmatch(r"[^.\s]+\.[^.\s]+\.[^.\s]+", name):
        raise InputError(
            f"--register: the registry is a Unity Catalog, where a model is named "
            f"catalog.schema.model, without spaces. Got {name!r}."
        )
