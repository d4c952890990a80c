"""What W&B's server does that its client does not report or get past."""

import itertools
import logging
import time
from collections.abc import Callable
from typing import Any

import wandb

from evosweep.core.errors import RunError
from evosweep.trackers.backends.wandb.client import Choices
from evosweep.trackers.names import digest
from evosweep.trackers.sweep_agent import Address

logger = logging.getLogger(__name__)

_DELETED = "previously created and deleted"
_MOST_DELETIONS = 100
# The server takes a moment to show what it has accepted.
_SHOWING_SECONDS = 15.0
_POLL_SECONDS = 1.0


def start_under_free_id(
    start: Callable[[str], wandb.Run], address: Address, choices: Choices
) -> wandb.Run:
    """The server never takes a deleted run's id again, so the run moves on to `<id>-2`, `<id>-3`.

    Every machine finds the same one. Each notes the ids that were refused, which takes long.
    """
    later = (f"{address.id}-{number}" for number in range(2, _MOST_DELETIONS + 2))
    for run_id in itertools.chain([address.id], later):
        place = digest([choices.server, address.entity, address.project, run_id])
        if (note := choices.folder / "deleted" / place).exists():
            continue
        try:
            return start(run_id)
        except wandb.Error as error:
            if _DELETED not in str(error):
                raise
            logger.info("W&B's run %s was deleted, so it is sent again under a new id.", run_id)
            note.parent.mkdir(exist_ok=True)
            note.touch()
    raise RunError(f"its run {address.id} has been deleted {_MOST_DELETIONS} times")


def confirm(path: str, rows: int, summary: dict[str, Any], patience: float) -> None:
    """Asks the server, since a run finishes without an error even if its data was refused."""
    deadline = time.monotonic() + min(patience, _SHOWING_SECONDS)
    api = wandb.Api(timeout=round(_SHOWING_SECONDS))
    while True:
        api.flush()
        run = api.run(path)
        has_rows = (run.history_line_count or 0) >= rows
        if has_rows and summary.items() <= run.summary_metrics.items():
            return
        if time.monotonic() > deadline:
            raise RunError(
                f"the server does not hold all that was sent to {path}. It may have refused it: "
                f"check your right to write there. The client's log is wandb/debug-internal.log"
            )
        time.sleep(_POLL_SECONDS)
