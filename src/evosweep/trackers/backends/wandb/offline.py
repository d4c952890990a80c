"""Reading what W&B's offline folders hold of a run."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from wandb.util import get_core_path

from evosweep.trackers.sweep_agent import Address
from evosweep.trackers.tracker import GENERATION, Held


def held(folder: Path, address: Address, stamp_key: str) -> Held:
    """Reads the folders, because a client that is killed loses rows that it had accepted."""
    logs = folder.glob(f"offline-run-*/run-{address.id}.wandb")
    generation, stamp = Held()
    for log in sorted(logs, key=os.path.getmtime):
        # The rows themselves, since the summary of a log that was cut short can be ahead.
        history = _query(log, "history", "--keys", GENERATION, "--last", "1")
        source = history["source"]
        if (source["project"], source["entity"]) == (address.project, address.entity):
            generation = max([generation, *(row[GENERATION] for row in history["rows"])])
            [session] = _query(log, "runs", "--summary-keys", stamp_key)["runs"]
            stamp = session["summary"].get(stamp_key, stamp)
    return Held(generation, stamp)


def _query(log: Path, *arguments: str) -> dict[str, Any]:
    """`wandb leet`, the only reader of these files, without the start of another Python."""
    command = [get_core_path(), "leet", *arguments, "--no-observability"]
    command += ["--run-file", str(log), str(log.parents[1])]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
