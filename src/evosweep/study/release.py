"""Which evosweep is at work, and whether it computes what an earlier one did."""

import functools
from pathlib import Path

from evosweep.plugins import reads, sources
from evosweep.record.identity import digest

RESULTS = 2
"""A release raises this if any config gives other results than before. Studies then retrain.

1: evosweep 0.1.
2: diverged episodes are left out, outliers and gradient spikes are bounded, the GA mutates biases,
   `es` normalizes from its first generation on, and the window of `pb2` spans generations.
"""

FIRST = "0.1.0"

_PACKAGE = Path(__file__).parents[1]
_CHECKOUT = Path("src/evosweep")
_PLAYS_NO_PART = ("analysis/", "app/", "cli/", "stages.py", "study/", "sweep/", "trackers/")


def results() -> str:
    """In evosweep's own repository its source is the project's code, so every edit of it counts."""
    if _CHECKOUT.is_dir():
        return f"{RESULTS}-{_training_code(_CHECKOUT.absolute())}"
    return str(RESULTS)


def build() -> str:
    """A hash of the package's files, since an editable install changes under one version."""
    roots = _PACKAGE, _PACKAGE.parents[1] / "conf"  # where a checkout has its presets
    found = (str(path) for root in roots for path in root.rglob("*.*") if path.suffix != ".pyc")
    return digest(list(reads.digests(found).values()))


@functools.cache
def _training_code(package: Path) -> str:
    names = sorted(file.relative_to(package).as_posix() for file in package.rglob("*.py"))
    return sources.code_digest({n: package / n for n in names if not n.startswith(_PLAYS_NO_PART)})
