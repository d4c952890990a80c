"""Writing a report's files without touching anyone else's.

The page ends with the hash of each file that belongs to it. While files are being replaced, a
journal holds the old hashes and the new, so that a report which was killed can be written again.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from evosweep.analysis.pages import SIGNATURE
from evosweep.core.errors import InputError
from evosweep.record.files import write_bytes

PAGE = "index.html"
RUN_PAGES = "pages"

_JOURNAL = ".evosweep-report"
_NAME = rf"(?:figures/|{RUN_PAGES}/)?[\w-]+\.\w+"

Hashes = set[tuple[str, str]]
"""Pairs of a file's name and the hash of what evosweep wrote there."""


def check_folder(out: Path) -> None:
    """The mistakes that can be found before the report is made."""
    for folder in (out / "figures", out / RUN_PAGES, out, *out.parents):
        if os.path.lexists(folder) and not folder.is_dir():
            raise InputError(f"{folder} is not a folder.")
    if os.path.lexists(out / PAGE) and SIGNATURE not in _text(out / PAGE):
        raise InputError(f"{out / PAGE} is not an evosweep report. Choose another folder.")


def write_folder(out: Path, page: str, files: Mapping[str, bytes]) -> None:
    """Replaces the report in `out`, or refuses before anything is written."""
    new = {(name, _hash(content)) for name, content in files.items()}
    try:
        known = _earlier(out) | new
        ours = {name for name, digest in known if _hash_of(out / name) == digest}
        for name in files:
            if name not in ours and os.path.lexists(out / name):
                raise InputError(
                    f"{out / name} was not written by evosweep, or has been edited since. Move it "
                    f"away, or choose another folder."
                )
        for folder in {out, *((out / name).parent for name in files)}:
            folder.mkdir(parents=True, exist_ok=True)
        write_bytes(out / _JOURNAL, _listed(known).encode())
        # A figure that no longer applies would pass for one of this report's.
        for name in ours - files.keys():
            (out / name).unlink()
        for name, content in files.items():
            write_bytes(out / name, content)
        write_bytes(out / PAGE, (page + _listed(new)).encode())
        (out / _JOURNAL).unlink()
    except OSError as error:
        raise InputError(f"The report cannot be written to {out}: {error}") from None


def _earlier(out: Path) -> Hashes:
    page = _text(out / PAGE)
    if journal := _parsed(_text(out / _JOURNAL)):
        return journal | _parsed(page)
    # Pages of earlier versions have no hashes. Their files are those that they link to.
    links = re.findall(rf'href="({_NAME})"', page)
    return _parsed(page) or {(name, digest) for name in links if (digest := _hash_of(out / name))}


def _listed(hashes: Iterable[tuple[str, str]]) -> str:
    return "".join(f"<!-- {name} sha256:{digest} -->\n" for name, digest in sorted(hashes))


def _parsed(text: str) -> Hashes:
    return set(re.findall(rf"<!-- ({_NAME}) sha256:(\w+) -->", text))


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _hash_of(file: Path) -> str | None:
    return _hash(file.read_bytes()) if file.is_file() else None
