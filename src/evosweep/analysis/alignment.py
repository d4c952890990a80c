"""Writing configs so that they differ if and only if their runs do."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from evosweep.analysis.arms import settings
from evosweep.core.nested import flatten, merged
from evosweep.record.identity import SOURCES, Code, compare, digest

Record = Mapping[str, Any]


def aligned(configs: Sequence[Record], manifests: Sequence[Record]) -> list[dict[str, Any]]:
    """Copies of the configs without the differences that change no result, and with those that do.

    A setting that a run keeps from its release counts as its command gives it.
    Sources that differ only in comments or layout get one hash. Runs with the same settings whose
    code was seen to compute something else get a key `code`.
    """
    code_of_text: dict[Any, str] = {}
    text_of_code: dict[str, Any] = {}
    for config, manifest in zip(configs, manifests, strict=True):
        for key, code in Code.of(manifest).sources.items():
            if key in SOURCES and (text := flatten(config).get(key)):
                code_of_text[text] = code
                text_of_code.setdefault(code, text)

    asked: list[Record] = [manifest["asked"] if manifest else {} for manifest in manifests]
    copies = [copy.deepcopy(merged(*pair)) for pair in zip(configs, asked, strict=True)]
    for config in copies:
        for key, value in flatten(config).items():
            if key.endswith("source") and isinstance(value, str) and value in code_of_text:
                section, name = _place(config, key)
                section[name] = text_of_code[code_of_text[value]]
    return _told_apart(copies, [Code.of(manifest) for manifest in manifests])


def _told_apart(configs: list[dict[str, Any]], codes: Sequence[Code]) -> list[dict[str, Any]]:
    alike = defaultdict(list)
    for config, code in zip(configs, codes, strict=True):
        for key in SOURCES.keys() & code.sources.keys():  # an object has no text in the config
            section, name = _place(config, key)
            section[name] = section.get(name) or code.sources[key]
        if code.results:
            alike[digest(settings(config))].append((config, replace(code, sources={})))
    for runs in alike.values():
        firsts = [next(x for _, x in runs if not compare(x, code).changes) for _, code in runs]
        names = [digest(code.results)[:6] for code in firsts]
        for (config, _), name in zip(runs, names, strict=True) if len(set(names)) > 1 else ():
            config["code"] = name
    return configs


def _place(config: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    """The section that holds a dotted key, and the key's name in it."""
    *sections, name = key.split(".")
    for section in sections:
        inner = config.setdefault(section, {})
        config = inner if isinstance(inner, dict) else {}
    return config, name
