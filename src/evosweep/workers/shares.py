"""Dividing a machine's cores and GPUs among the processes that work on it at once."""

import math
import os
import platform
import random
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from evosweep.workers import cgroups

T = TypeVar("T")

_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Share(NamedTuple):
    """What one process may use. Where a part is empty, the process is not confined in it."""

    cores: Sequence[int] = ()
    gpus: Sequence[str] = ()

    def variables(self) -> dict[str, str]:
        """Libraries would start a thread for each of the machine's cores. A lower count holds."""
        values = {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)} if self.gpus else {}
        for name in _THREAD_COUNTS if self.cores else ():
            # As in the libraries, OpenMP's count is the default of the others.
            given = os.environ.get(name) or os.environ.get("OMP_NUM_THREADS", "")
            limit = int(given) if given.isdecimal() and int(given) else len(self.cores)
            values[name] = str(min(limit, len(self.cores)))
        return values


def cores() -> list[int]:
    """Those that this process may run on, and no more of them than its quota pays for."""
    has_affinity = hasattr(os, "sched_getaffinity")
    allowed = sorted(os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1))
    paid_for = math.ceil(min([len(allowed), *cgroups.cpu_quotas()]))
    # By the container's name, so that those on one machine do not all choose the same.
    return sorted(random.Random(platform.node()).sample(allowed, paid_for))


def share(things: Sequence[T], slot: int, slots: int) -> list[T]:
    """A slot's part. Slots have a thing in common only if there are more slots than things."""
    start, stop = (len(things) * edge // slots for edge in (slot, slot + 1))
    return list(things[start : max(stop, start + 1)])
