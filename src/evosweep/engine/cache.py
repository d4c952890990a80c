"""JAX's cache of compiled code: where it is used, and its upkeep."""

import contextlib
import functools
import logging
import os
import re
import stat
import tempfile
import zlib
from pathlib import Path

import jax
import platformdirs

from evosweep import process
from evosweep.engine import gpus, hosts

logger = logging.getLogger(__name__)


def use_cache() -> None:
    """In the user's folder if they chose one. Compiling is most of a short run."""
    chosen = jax.config.values["jax_compilation_cache_dir"]
    folder = Path(chosen or platformdirs.user_cache_path("evosweep") / "jax")
    if not chosen:
        with contextlib.suppress(OSError):  # without a home folder, JAX warns and compiles
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o700)
    # Hosts time their GPUs' kernels together, and would wait for one that had found the program.
    is_used = not (hosts.count() > 1 and gpus.usable())
    if is_used and "://" not in (chosen or ""):
        is_used = checked_once(folder)
    process.cache_compiled_code((chosen or str(folder)) if is_used else None)


@functools.cache
def checked_once(folder: Path) -> bool:
    if exposed := open_to_others(folder):
        logger.warning(
            "The compilation cache in %s is not used. It holds code, and another user can "
            "write to %s.",
            *(folder, exposed),
        )
        return False
    clean(folder)
    return True


def open_to_others(folder: Path) -> Path | None:
    """The first place on the way to an entry that another user could change, if there is any."""
    folder = folder.resolve()
    for path in (*reversed(folder.parents), folder, *folder.glob("*-cache")):
        with contextlib.suppress(OSError):  # not made yet, or evicted just now
            found = path.stat()
            others = stat.S_IRWXO | (0 if _is_own_group(found.st_gid) else stat.S_IRWXG)
            # In a folder such as /tmp, nobody can replace what is another's.
            is_guarded = found.st_mode & stat.S_ISVTX and path != folder
            is_writable = found.st_mode & others & 0o222 and not is_guarded
            if is_writable or found.st_uid not in (0, os.geteuid()):
                return path
            if path.is_dir() and not found.st_mode & others & 0o111:
                return None
    return None


@functools.cache
def _is_own_group(number: int) -> bool:
    """Many systems give each user a group of their own, and let that write to all their files."""
    import grp
    import pwd

    with contextlib.suppress(KeyError):
        group, user = grp.getgrgid(number), pwd.getpwuid(os.geteuid()).pw_name
        return {group.gr_name, *group.gr_mem} == {user}
    return False


# JAX writes an entry of its cache in place and never replaces one. So after a kill or a full disk
# has cut one short, it would warn and compile at every run.


_ENTRY = re.compile(r".+-[0-9a-f]{64}-cache")
_CHECKED = ".evosweep-checked"  # entries that are older than this file are whole
_ZSTD = b"\x28\xb5\x2f\xfd"


def clean(folder: Path) -> None:
    """Reads the entries that have changed since the last call, by any process."""
    checked = folder / _CHECKED
    with contextlib.suppress(OSError):  # a cache that is elsewhere, read-only or not yet there
        since = checked.stat().st_mtime_ns if checked.exists() else 0
        # Made first, so that its time is the file system's, and before any entry that is missed.
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as aside:
            mark = Path(aside, _CHECKED)
            mark.touch()
            for entry in folder.iterdir():
                with contextlib.suppress(OSError):  # evicted just now, or another user's
                    is_new = _ENTRY.fullmatch(entry.name) and entry.stat().st_ctime_ns >= since
                    if is_new and not _is_whole(entry.read_bytes()):
                        entry.unlink()
            mark.replace(checked)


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
