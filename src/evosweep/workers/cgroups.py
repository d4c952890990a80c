"""The limits by which Slurm and containers keep a job to a part of its node."""

import contextlib
from collections.abc import Iterator
from pathlib import Path


def memory_limits(root: Path = Path("/")) -> Iterator[int]:
    """In bytes: that of this process's control group, and that of each group above it."""
    for folder, is_v2 in _groups("memory", root):
        with contextlib.suppress(OSError, ValueError):  # hidden from a container, or `max`
            yield int((folder / ("memory.max" if is_v2 else "memory.limit_in_bytes")).read_text())


def cpu_quotas(root: Path = Path("/")) -> Iterator[float]:
    """Likewise in cores. A quota hides none of the machine's, but pauses those who exceed it."""
    for folder, is_v2 in _groups("cpu", root):
        names = ["cpu.max"] if is_v2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with contextlib.suppress(OSError, ValueError):
            quota, period = (int(x) for name in names for x in (folder / name).read_text().split())
            if quota > 0:
                yield quota / period


def _groups(controller: str, root: Path) -> Iterator[tuple[Path, bool]]:
    listing, mount = root / "proc/self/cgroup", root / "sys/fs/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top, group = mount / controller if controllers else mount, Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                yield top / folder, not controllers
