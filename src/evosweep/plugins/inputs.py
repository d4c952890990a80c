"""Hashes of the user's code and data that are the same on every machine."""

from collections.abc import Iterator
from typing import Any

from evosweep.plugins import sources
from evosweep.plugins.factory import Factory


def factories(config: Any) -> Iterator[tuple[str, Factory]]:
    """The functions that a config names, each by the key that holds the hash of its source."""
    trunk = getattr(config.learner, "trunk", None)
    for part in (config.env, config.learner, config.scheduler, trunk):
        if isinstance(part, Factory) and not part.is_object:
            yield f"{part.section}{'_' if '.' in part.section else '.'}source", part


def code_digests(config: Any) -> dict[str, str]:
    """Unlike the config's own hashes of that source, these ignore comments and layout."""
    return {key: sources.code_digest(part.files()) for key, part in factories(config)}
