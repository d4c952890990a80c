"""Naming environments and arms after the config keys that tell them apart.

An `init_policy` or a fork tells arms apart by its source, which may be another for each seed.
"""

import copy
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

from evosweep.core.nested import flatten, lies_in, merged
from evosweep.record.identity import INCIDENTAL, SOURCES, Code, compare, digest

Config = Mapping[str, Any]
Settings = dict[str, str]
"""Dotted keys, and their values as text."""

_NAMES = ("learner.name", "scheduler.name")
_HOW_IT_IS_SEEN = ("env.find_images", "env.find_jax_images")  # which leaves a task the same
_LONGEST_LABEL = 3  # keys

_ONE_EACH = "one per seed"


def settings(config: Config) -> Settings:
    """Everything that changes a run's result, but for its seed and the schedule that it replays."""
    unused = (x for x in ("fork", "demonstrations") if not config.get(x, {}).get("digest"))
    ignored = [*INCIDENTAL, "seed", *unused]
    # Each seed of a replay may follow a run of its own. A schedule written out is a setting.
    if config.get("scheduler", {}).get("run"):
        ignored.append("scheduler.schedule")
    return {
        key: _dimension_text(value) if _is_dimension(key) else _text(value)
        for key, value in flatten(config, is_leaf=_is_dimension).items()
        if not lies_in(key, *ignored) and (value or not _is_dimension(key))
    }


def comparable_settings(configs: Sequence[Config]) -> list[Settings]:
    """Each run's settings, with `start` for the hash of its source, which may differ by seed."""
    rows = [settings(config) for config in configs]
    digests = [row.pop("fork.digest", row.pop("init_policy_digest", "null")) for row in rows]
    for row in rows:
        row.pop("fork.generation", None)  # which is part of that hash
    warm = [i for i, digest in enumerate(digests) if digest != "null"]
    sources = [_parent(config) or config.get("init_policy") or "" for config in configs]
    starts: dict[int, str] = {}
    for alike in _indices_by(frozenset(rows[i].items()) for i in warm):
        runs = [warm[i] for i in alike]
        names = source_names([Start(configs[i]["seed"], sources[i], digests[i]) for i in runs])
        # A lone source needs no name, which would differ between an arm's environments.
        starts |= dict(
            zip(runs, names if len(set(names)) > 1 else ["warm"] * len(runs), strict=True)
        )
    return [row | {"start": starts.get(i, "scratch")} for i, row in enumerate(rows)]


def differing(rows: Sequence[Settings]) -> list[str]:
    """The keys on which the rows do not all agree."""
    keys = dict.fromkeys(key for row in rows for key in row)
    return [key for key in keys if len({row.get(key) for row in rows}) > 1]


def environment_labels(configs: Sequence[Config]) -> list[str]:
    """One label per run. Environments that differ in any setting get different labels."""
    rows = [settings({"env": config.get("env") or {}}) for config in configs]
    rows = [{key: x for key, x in row.items() if key not in _HOW_IT_IS_SEEN} for row in rows]
    names = [_environment_name(config.get("env") or {}) for config in configs]
    return _labels(names, rows, [None] * len(rows))


def arm_labels(configs: Sequence[Config], environments: Sequence[str]) -> list[str]:
    """One label per run: the learner or scheduler where those differ, then what else does.

    Keys are compared within one environment, learner and scheduler. What merely follows from those,
    such as a preset's budget, therefore neither lengthens a label nor splits an arm.
    """
    rows = comparable_settings(configs)
    shown = [key for key in _NAMES if key in differing(rows)] or _NAMES
    names = ["-".join(row[key] for key in shown if key in row) for row in rows]
    labels = _labels(names, rows, environments)
    if len(set(names)) == 1:
        labels = [label.removeprefix(f"{names[0]}, ") for label in labels]
    return _split_replays(labels, configs, environments)


def natural_order(label: str) -> list[Any]:
    """A sort key that puts `population=8` before `population=16`."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?)", label)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def replayed_run(config: Config) -> str | None:
    """The name of the folder whose schedule a run replays."""
    source = config.get("scheduler", {}).get("run")
    return None if source is None else PurePath(source).name


def _parent(config: Config) -> str | None:
    parent: str | None = config.get("fork", {}).get("run")
    return parent


def _labels(
    names: Sequence[str], rows: Sequence[Settings], scopes: Sequence[Hashable]
) -> list[str]:
    """Each name, followed by the settings that tell its bearers apart within any one scope."""
    labels = list(names)
    for bearers in _indices_by(names):
        scoped = [
            [rows[bearers[i]] for i in same] for same in _indices_by(scopes[i] for i in bearers)
        ]
        keys = list(dict.fromkeys(key for group in scoped for key in differing(group)))
        if len(keys) > _LONGEST_LABEL:
            keys = _enough(keys, scoped)
        short = _shorten(keys)
        for i in bearers:
            pairs = [f"{short[key]}={rows[i][key]}" for key in keys if key in rows[i]]
            labels[i] = ", ".join([names[i], *pairs])
    return labels


def _enough(keys: Sequence[str], scoped: Sequence[Sequence[Settings]]) -> list[str]:
    """Drops, from the last, each key without which the rows are still told apart."""

    def distinct(chosen: Sequence[str]) -> int:
        return sum(len({tuple(map(row.get, chosen)) for row in rows}) for rows in scoped)

    kept = list(keys)
    for key in reversed(keys):
        others = [other for other in kept if other != key]
        if distinct(others) == distinct(kept):
            kept = others
    return kept


def _shorten(keys: Sequence[str]) -> dict[str, str]:
    short = [re.sub(r"^(learner|scheduler|env)\.", "", key) for key in keys]
    return {k: s if short.count(s) == 1 else k for k, s in zip(keys, short, strict=True)}


def _split_replays(
    labels: Sequence[str], configs: Sequence[Config], environments: Sequence[str]
) -> list[str]:
    """Replays are one arm, unless one seed follows several schedules. Then their sources count."""
    split = list(labels)
    for arm in _indices_by(labels):
        sources = {i: PurePath(configs[i].get("scheduler", {}).get("run") or "") for i in arm}
        seeds = {i: (environments[i], configs[i].get("seed")) for i in arm}
        trials = {(seeds[i], repr(configs[i].get("scheduler", {}).get("schedule"))) for i in arm}
        for describe in _SOURCE_NAMES:
            if len({(seeds[i], describe(sources[i])) for i in arm}) >= len(trials):
                break
        for i in arm:
            split[i] = " of ".join(filter(None, [labels[i], describe(sources[i])]))
    return split


_SOURCE_NAMES: Sequence[Callable[[PurePath], str]] = (
    lambda source: "",
    lambda source: re.sub(r"-s\d+-[0-9a-f]+$", "", source.name),
    lambda source: source.name,
    lambda source: "/".join(source.parts[-2:]),
)


def _indices_by(keys: Iterable[Hashable]) -> list[list[int]]:
    indices = defaultdict(list)
    for index, key in enumerate(keys):
        indices[key].append(index)
    return list(indices.values())


def _environment_name(env: Config) -> str:
    return str(env.get("name") or env.get("factory") or "no environment")


def _is_dimension(key: str) -> bool:
    return key.startswith("space.")


def _dimension_text(fields: Config) -> str:
    if "choices" in fields:
        return _text(fields["choices"])
    scale = fields.get("scale", "linear")
    return f"{_text(fields['low'])}..{_text(fields['high'])} {scale}".removesuffix(" linear")


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


# The policies that runs start from


class Start(NamedTuple):
    seed: int
    path: str
    digest: str


def source_names(starts: Sequence[Start]) -> list[str]:
    """A name for each run, among runs whose other settings are the same.

    A policy that several seeds start from is a source. So are policies that serve one seed each,
    if their paths differ only in a seed. No source gives one seed two policies.
    """
    digests = [start.digest for start in starts]
    paths = dict(sorted(zip(digests, _short([start.path for start in starts]), strict=True)))
    shared = _with_several((start.digest, start.seed) for start in starts)
    names = [
        paths[digest] if digest in shared else _without_seed(paths[digest], seed)
        for seed, _, digest in starts
    ]

    repeated = _with_several(zip(names, (start.seed for start in starts), strict=True))
    alone = [start for name, start in zip(names, starts, strict=True) if name not in repeated]
    if len(alone) > 1 and not _with_several((start.seed, start.digest) for start in alone):
        names = [name if name in repeated else _ONE_EACH for name in names]

    # A folder that was trained again, or folders that only their fingerprints tell apart.
    places = [
        (name, None if start.digest in shared else start.seed)
        for name, start in zip(names, starts, strict=True)
    ]
    clashing = _with_several(zip(places, digests, strict=True))
    unclear = {name for name, seed in places if (name, seed) in clashing}
    return [f"{n} {d}" if n in unclear else n for n, d in zip(names, digests, strict=True)]


def _with_several(pairs: Iterable[tuple[Hashable, Hashable]]) -> set[Hashable]:
    """The keys that come with more than one value."""
    values = defaultdict(set)
    for key, value in pairs:
        values[key].add(value)
    return {key for key in values if len(values[key]) > 1}


def _short(paths: Sequence[str]) -> list[str]:
    """Without the folders that they all lie in."""
    parts = [PurePath(path).parts for path in paths]
    levels = zip(*(part[:-1] for part in parts), strict=False)
    common = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    return ["/".join(part[common:]) for part in parts]


def _without_seed(path: str, seed: int) -> str:
    """`*` for what names a seed, or else for the last number that equals the run's own."""
    pattern = re.sub(r"(?<![^\W_])(s|seed[-_=]?)\d+(-[0-9a-f]+\b)?", r"\1*", path)
    return pattern if pattern != path else re.sub(rf"(.*)(?<!\d)0*{seed}(?!\d)", r"\1*", path)


# Writing configs so that they differ if and only if their runs do


def aligned(configs: Sequence[Config], manifests: Sequence[Config]) -> list[dict[str, Any]]:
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

    asked: list[Config] = [manifest["asked"] if manifest else {} for manifest in manifests]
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
