"""Writing configs alike that differ only in when they were recorded."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from evosweep.core.nested import flatten
from evosweep.record.identity import SOURCES, Code

Record = Mapping[str, Any]

_KIND = {"learner": "kind", "scheduler": "name", "env": "suite"}


def aligned(configs: Sequence[Record], manifests: Sequence[Record]) -> list[dict[str, Any]]:
    """Copies of the configs in which two differences that change no result are gone.

    A key that is newer than a run gets the default that a newer run's manifest gives for it.
    Sources that differ only in comments or layout get one hash.
    """
    defaults: dict[tuple[str, Any], Any] = {}
    code_of_text: dict[Any, str] = {}
    text_of_code: dict[str, Any] = {}
    for config, manifest in zip(configs, manifests, strict=True):
        defaults |= {(k, _kind(config, k)): x for k, x in manifest.get("defaults", {}).items()}
        for key, code in Code.of(manifest).sources.items():
            if key in SOURCES and (text := flatten(config).get(key)):
                code_of_text[text] = code
                text_of_code.setdefault(code, text)

    copies = [copy.deepcopy(dict(config)) for config in configs]
    for config in copies:
        for (key, kind), value in defaults.items():
            if kind == _kind(config, key):
                section, name = _place(config, key)
                section.setdefault(name, value)
        for key, value in flatten(config).items():
            if key.endswith("source") and isinstance(value, str) and value in code_of_text:
                section, name = _place(config, key)
                section[name] = text_of_code[code_of_text[value]]
    return copies


def _kind(config: Record, key: str) -> Any:
    """Whose schema a key belongs to, such as `ppo` for `learner.epochs`."""
    section = key.partition(".")[0]
    return (config.get(section) or {}).get(_KIND[section]) if section in _KIND else None


def _place(config: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    """The section that holds a dotted key, and the key's name in it."""
    *sections, name = key.split(".")
    for section in sections:
        inner = config.setdefault(section, {})
        config = inner if isinstance(inner, dict) else {}
    return config, name
