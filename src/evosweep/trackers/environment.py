"""What trackers take from environment variables, and what must not get out of them."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

_SECRET_VARIABLE = re.compile(r"(MLFLOW|WANDB|DATABRICKS|AWS|AZURE)_\w*(PASSWORD|TOKEN|SECRET|KEY)")
_PASSWORD_IN_URI = re.compile(r"^[\w+.-]+://[^:/]*:(.+)@")


def project_root() -> Path:
    """Under `dvc exp run --queue` the working folder is a temporary copy, and this is not."""
    return Path(os.environ.get("DVC_ROOT") or ".").absolute()


def redact(text: str) -> str:
    """Removes credentials: those in the environment, and any that a URI in the text carries."""
    text = re.sub(r"(?<=://)(?!/)\S*@", "", text)
    text = re.sub(
        r"(?i)([?&;]\w*(?:password|pwd|token|secret|key|sig)\w*=)[^&;\s]+", r"\1***", text
    )
    for secret in sorted(_secrets(), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return text


def _secrets() -> set[str]:
    secrets = {value for name, value in os.environ.items() if _SECRET_VARIABLE.fullmatch(name)}
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "WANDB_BASE_URL"):
        for password in _PASSWORD_IN_URI.findall(os.environ.get(name, "")):
            # A parser cuts a password that is not escaped, and then quotes the pieces it refuses.
            secrets |= {password, unquote(password), *re.split(r"[/?#@]", password)}
    return secrets - {""}
