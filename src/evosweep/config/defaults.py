"""Settings whose default has changed since a release. `conf/` gives them as `auto`.

A new run takes today's value. If a release has already made a run for the same command, the command
goes on finding and resuming that one, with the values that it had.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evosweep.core.errors import blaming
from evosweep.record import layout
from evosweep.record.policy import read_policy
from evosweep.record.reader import load_run

_TODAY = {"normalize_observations": True, "normalize_rewards": True}
_EARLIER = {"0.1.0": {"normalize_observations": False, "normalize_rewards": False}}


def todays(composed: Mapping[str, Any]) -> dict[str, Any]:
    """The values of the learner's settings that are `auto`."""
    values = {name: x for name, x in _TODAY.items() if composed["learner"].get(name) == "auto"}
    if "normalize_observations" in values and isinstance(
        source := composed.get("init_policy"), str
    ):
        with blaming("init_policy"):  # whose weights make sense only as they were trained
            actor = read_policy(Path(source).expanduser())[0].get("actor", {})
        values["normalize_observations"] = actor.get("normalize_observations", True)
    return values


def earlier(automatic: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """What each release that differs took for these settings."""
    return {
        release: {name: values[name] for name in automatic}
        for release, values in _EARLIER.items()
        if automatic
    }


def holds_run(folder: Path, fingerprint: str, release: str) -> bool:
    """Whether that release began the run. A later one has those values only if it was told to."""
    if not (folder / layout.MANIFEST).is_file():
        return False
    manifest = load_run(folder).manifest
    began_with = manifest["attempts"][0]["versions"].get("evosweep")
    return bool(manifest["fingerprint"] == fingerprint and began_with == release)
