"""Which runs with an `init_policy` count as starting from the same source."""

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import PurePath
from typing import NamedTuple

_ONE_EACH = "one per seed"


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
