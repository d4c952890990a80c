"""Sharing out a machine's cores and GPUs among the jobs that run on it at once."""

import itertools
import math
import socket
import time
from collections.abc import Sequence
from pathlib import Path

import filelock

from evosweep import process
from evosweep.record.lock import acquire
from evosweep.workers.shares import cores, share

SLOTS = ".evosweep-*.slot"
_GPU_MEMORY = 0.75  # what JAX takes of a GPU that it has to itself


def take_share(folder: Path, slots: int, all_gpus: Sequence[str]) -> filelock.AcquireReturnProxy:
    """Confines this process to a free slot's share. The slot is taken while the result is held.

    Call it before JAX computes anything: it sizes its devices and threads by what it finds then.
    """
    slot, lock = _claim(folder, slots)
    process.confine(share(cores(), slot, slots), share(all_gpus, slot, slots))
    if all_gpus:
        take_gpu_memory(1 / math.ceil(slots / len(all_gpus)))
    return lock


def take_gpu_memory(part: float) -> None:
    process.limit_gpu_memory(_GPU_MEMORY * part)


def _claim(folder: Path, slots: int) -> tuple[int, filelock.AcquireReturnProxy]:
    for turn in itertools.count():
        name = SLOTS.replace("*", f"{socket.gethostname()}-{turn % slots}")
        try:
            lock = acquire(folder / name, seconds=0)
        except filelock.Timeout:
            time.sleep(0.1 if turn >= slots else 0)
        else:
            break
    return turn % slots, lock
