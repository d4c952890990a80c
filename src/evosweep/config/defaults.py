"""Settings whose default has changed since a release. `conf/` gives them as `auto`.

A new run takes today's value. If a release has already made a run for the same command, the command
goes on finding and resuming that one, with the values that it had.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evosweep.core.errors import blaming
from evosweep.core.nested import flatten
from evosweep.record import layout
from evosweep.record.policy import read_policy
from evosweep.record.reader import load_run

_OBSERVATIONS = "learner.normalize_observations"
_TODAY = {_OBSERVATIONS: True, "learner.normalize_rewards": True, "champion.finalists": 8}
EARLIER = {
    "0.1.0": {_OBSERVATIONS: False, "learner.normalize_rewards": False, "champion.finalists": 1}
}

Sections = dict[str, dict[str, Any]]


def automatic(composed: Mapping[str, Any], release: str | None = None) -> Sections:
    """The values of the settings that are `auto`: today's, or those of an earlier release."""
    given, known = flatten(composed), EARLIER[release] if release else _TODAY
    values = {key: value for key, value in known.items() if given.get(key) == "auto"}
    if _OBSERVATIONS in values and isinstance(source := composed.get("init_policy"), str):
        with blaming("init_policy"):  # whose weights make sense only as they were trained
            actor = read_policy(Path(source).expanduser())[0].get("actor", {})
        values[_OBSERVATIONS] = actor.get("normalize_observations", True)
    sections: Sections = {}
    for key, value in values.items():
        section, name = key.split(".")
        sections.setdefault(section, {})[name] = value
    return sections


def filled_in(composed: Mapping[str, Any], release: str | None = None) -> dict[str, Any]:
    sections = automatic(composed, release)
    return {**composed, **{name: composed[name] | values for name, values in sections.items()}}


def holds_run(folder: Path, fingerprint: str, release: str) -> bool:
    """Whether that release began the run. A later one has those values only if it was told to."""
    if not (folder / layout.MANIFEST).is_file():
        return False
    manifest = load_run(folder).manifest
    began_with = manifest["attempts"][0]["versions"].get("evosweep")
    return bool(manifest["fingerprint"] == fingerprint and began_with == release)
