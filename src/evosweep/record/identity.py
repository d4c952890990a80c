"""Which parts of a config make a run the run that it is."""

from collections.abc import Mapping
from typing import Any

INCIDENTAL = (
    *("study", "run_dir", "trackers", "wandb"),
    *("devices", "devices_per_member", "checkpoint", "eval"),
    "scheduler.run",  # where a replayed schedule came from; the schedule itself counts
    "init_policy",  # likewise: `init_policy_digest` counts
)
"""Keys and sections that do not change what is trained, rounding aside."""


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every value under its dotted key."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        nested = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def decisive(config: Mapping[str, Any]) -> dict[str, Any]:
    """What the fingerprint covers. More `generations` continue a run, so they are left out too."""
    return {
        key: value
        for key, value in flatten(config).items()
        if not any(f"{key}.".startswith(f"{name}.") for name in (*INCIDENTAL, "generations"))
    }
