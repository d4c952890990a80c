"""Clearing JAX's compilation cache of entries that a kill or a full disk cut short.

JAX writes an entry in place and never replaces one, so it would warn and compile at every run.
"""

import contextlib
import functools
import re
import tempfile
import zlib
from pathlib import Path

_ENTRY = re.compile(r".+-[0-9a-f]{64}-cache")
_CHECKED = ".evosweep-checked"  # entries that are older than this file are whole
_ZSTD = b"\x28\xb5\x2f\xfd"


def remove_damaged(folder: Path) -> None:
    """Reads the entries that have changed since the last call, by any process."""
    checked = folder / _CHECKED
    with contextlib.suppress(OSError):  # a cache that is elsewhere, read-only or not yet there
        since = checked.stat().st_mtime_ns if checked.exists() else 0
        # Made first, so that its time is the file system's, and before any entry that is missed.
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as aside:
            (mark := Path(aside, _CHECKED)).touch()
            for entry in folder.iterdir():
                with contextlib.suppress(OSError):  # evicted just now, or another user's
                    is_new = _ENTRY.fullmatch(entry.name) and entry.stat().st_ctime_ns >= since
                    if is_new and not _is_whole(entry.read_bytes()):
                        entry.unlink()
            mark.replace(checked)


remove_damaged_once = functools.cache(remove_damaged)


def _is_whole(entry: bytes) -> bool:
    """JAX compresses with Zstandard where it finds a library for that, and else with zlib."""
    try:
        if entry.startswith(_ZSTD):
            import pyarrow as pa

            pa.input_stream(pa.py_buffer(entry), compression="zstd").read()
        else:
            zlib.decompress(entry)
    except (zlib.error, OSError):
        return False
    return True
