"""Which parts of a config make a run the run that it is."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from evosweep.core.nested import flatten, lies_in

INCIDENTAL = (
    *("study", "run_dir", "trackers", "wandb"),
    *("devices", "devices_per_member", "checkpoint", "eval", "trainer"),
    *("env.workers", "env.instances", "env.memory_gb", "env.timeout"),
    "champion.history",
    "scheduler.run",  # where a replayed schedule came from; the schedule itself counts
    "init_policy",  # likewise: `init_policy_digest` counts
)
"""Keys and sections that do not change what is trained, rounding aside."""

FILE = "file:"
"""Begins the name of a data file's hash among a manifest's `computations`."""


def decisive(config: Mapping[str, Any]) -> dict[str, Any]:
    """What the fingerprint covers. A later end continues a run, so the end is left out too."""
    return {
        key: value
        for key, value in flatten(config).items()
        if not lies_in(key, *INCIDENTAL, "generations", "stop")
    }


def digest(value: Any) -> str:
    """A short hash of plain data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def code_hashes(computations: Mapping[str, str]) -> dict[str, str]:
    """By a config's key, such as `env.source`: a hash of that code without comments and layout."""
    return {k: v for k, v in computations.items() if k.endswith("source") and FILE not in k}


def file_hashes(computations: Mapping[str, str]) -> dict[str, str]:
    """By path: a hash of each file that the user's code read."""
    return {k.removeprefix(FILE): v for k, v in computations.items() if k.startswith(FILE)}


def at_defaults(config: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of `config` that `given`, the same config without its defaults, leaves out."""
    left = flatten(given)
    return {k: v for k, v in flatten(config).items() if k not in left and not lies_in(k, "space")}
