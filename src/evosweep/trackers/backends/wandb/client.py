"""The settings of W&B's client, and the life of its helper process."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import wandb

from evosweep.core.errors import RunError
from evosweep.process import variables
from evosweep.trackers.environment import project_root

Mode = Literal["online", "offline", "disabled"]

_MODES: dict[str, Mode] = {"online": "online", "run": "online", "disabled": "disabled"}
_PATIENCE_SECONDS = 60.0


class Choices(NamedTuple):
    """Attributes:
    folder: The client's own, which has a folder for each run that it has sent.
    patience: How many seconds the server may take to accept what is still to be sent.
    """

    mode: Mode
    project: str
    entity: str | None
    folder: Path
    server: str
    patience: float


def choose(section: Mapping[str, Any]) -> Choices:
    """The config's `wandb` section wins over the client's variables and settings files."""
    # Not from the files, where no mode means online: nothing is uploaded unless that is asked for.
    mode = _MODES.get(section.get("mode") or os.environ.get("WANDB_MODE", ""), "offline")
    overruled = {"WANDB_PROJECT": None} if section.get("project") else {}
    with session("disabled", **overruled) as own:  # which starts no helper
        return Choices(
            mode=mode,
            project=section.get("project") or own.project or "evosweep",
            entity=section.get("entity") or own.entity or None,
            folder=project_root() / own.wandb_dir,
            server=own.base_url,
            patience=own.finish_timeout or _PATIENCE_SECONDS,
        )


@contextlib.contextmanager
def session(mode: Mode, **values: str | None) -> Iterator[wandb.Settings]:
    """Starts the client under these variables. At the end it flushes and forgets its settings."""
    hooks = sys.exit, sys.excepthook
    reporting = os.environ.get("WANDB_ERROR_REPORTING", "false")
    with variables(WANDB_MODE=mode, WANDB_SILENT="true", WANDB_ERROR_REPORTING=reporting, **values):
        try:
            with contextlib.chdir(project_root()):  # where it looks for `wandb/settings`
                settings = wandb.setup().settings
            yield settings
        finally:
            try:
                wandb.teardown(exit_code=1)
            except SystemExit as status:
                raise RunError(f"its helper process ended with status {status.code}") from None
            finally:
                # Each helper wraps these once more, until a sync of many runs overflows the stack.
                sys.exit, sys.excepthook = hooks
