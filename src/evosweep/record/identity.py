"""Which parts of a config make a run the run that it is."""

from collections.abc import Mapping
from typing import Any

from evosweep.core.nested import flatten, lies_in

INCIDENTAL = (
    *("study", "run_dir", "trackers", "wandb"),
    *("devices", "devices_per_member", "checkpoint", "eval"),
    "scheduler.run",  # where a replayed schedule came from; the schedule itself counts
    "init_policy",  # likewise: `init_policy_digest` counts
)
"""Keys and sections that do not change what is trained, rounding aside."""


def decisive(config: Mapping[str, Any]) -> dict[str, Any]:
    """What the fingerprint covers. A later end continues a run, so the end is left out too."""
    return {
        key: value
        for key, value in flatten(config).items()
        if not lies_in(key, *INCIDENTAL, "generations", "stop")
    }
