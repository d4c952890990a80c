"""Telling a project from others that share its trackers, and may name their studies alike."""

import logging
import re
import uuid
from pathlib import Path

from evosweep.core.errors import InputError, RunError

logger = logging.getLogger(__name__)

FILE = ".evosweep-id"


def give_identity(root: Path) -> bool:
    """Returns whether the project had none. The file goes with it when it is moved or cloned."""
    file = root / FILE
    if file.exists() and file.stat().st_size:
        return False
    file.write_text(f"{uuid.uuid4().hex}\n")
    return True


def identity(root: Path) -> str:
    file = root / FILE
    try:
        if give_identity(root):
            logger.info("Wrote %s. Commit it, so that all clones publish to one summary.", file)
        text = file.read_bytes().decode(errors="replace").strip()
    except OSError as error:
        raise RunError(f"{file} cannot be used: {error.strerror}") from None
    if not re.fullmatch(r"[\w-]{1,64}", text):
        raise InputError(f"{file} holds no id. Restore it, or delete it to get a new one.")
    return text
