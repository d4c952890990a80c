"""What trackers take from their surroundings: the project, and credentials that must not get out.

A project has an id, which tells it from others that share its trackers and its studies' names.
"""

import logging
import os
import re
import uuid
from pathlib import Path
from urllib.parse import unquote

from evosweep.core.errors import InputError, RunError

logger = logging.getLogger(__name__)

ID_FILE = ".evosweep-id"

_SECRET_VARIABLE = re.compile(r"(MLFLOW|WANDB|DATABRICKS|AWS|AZURE)_\w*(PASSWORD|TOKEN|SECRET|KEY)")
_PASSWORD_IN_URI = re.compile(r"^[\w+.-]+://[^:/]*:(.+)@")


def project_root() -> Path:
    """Under `dvc exp run --queue` the working folder is a temporary copy, and this is not."""
    return Path(os.environ.get("DVC_ROOT") or ".").absolute()


def give_identity(root: Path) -> bool:
    """Returns whether the project had none. The file goes with it when it is moved or cloned."""
    file = root / ID_FILE
    if file.exists() and file.stat().st_size:
        return False
    file.write_text(f"{uuid.uuid4().hex}\n")
    return True


def identity(root: Path) -> str:
    file = root / ID_FILE
    try:
        if give_identity(root):
            logger.info("Wrote %s. Commit it, so that all clones publish to one summary.", file)
        text = file.read_bytes().decode(errors="replace").strip()
    except OSError as error:
        raise RunError(f"{file} cannot be used: {error.strerror}") from None
    if not re.fullmatch(r"[\w-]{1,64}", text):
        raise InputError(f"{file} holds no id. Restore it, or delete it to get a new one.")
    return text


def explain(error: BaseException) -> str:
    """One line about a client's error, without credentials."""
    return redact(str(error)).strip().partition("\n")[0] or type(error).__name__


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
