"""Sharing out a machine's cores and GPUs among the jobs that run on it at once."""

import itertools
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import filelock

from evosweep import process

T = TypeVar("T")

SLOTS = ".evosweep-*.slot"
_GPU_MEMORY = 0.75  # what JAX takes of a GPU that it has to itself


def cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def gpus() -> list[str]:
    """Found without JAX, which would take their memory."""
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in map(str.strip, visible.split(",")) if name not in ("", "-1")]
    if shutil.which("nvidia-smi") is None:
        return []
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout.split() if done.returncode == 0 else []


def share(things: Sequence[T], slot: int, slots: int) -> list[T]:
    """A slot's part. Slots have a thing in common only if there are more slots than things."""
    start, stop = (len(things) * edge // slots for edge in (slot, slot + 1))
    return list(things[start : max(stop, start + 1)])


def take_share(folder: Path, slots: int, all_gpus: Sequence[str]) -> filelock.BaseFileLock:
    """Confines this process to a free slot's share, until the lock that it returns is released.

    Call it before JAX computes anything: it sizes its devices and threads by what it finds then.
    """
    slot, lock = _claim(folder, slots)
    own_gpus, on_each = share(all_gpus, slot, slots), -(-slots // (len(all_gpus) or 1))
    process.confine(share(cores(), slot, slots), own_gpus, _GPU_MEMORY / on_each)
    return lock


def _claim(folder: Path, slots: int) -> tuple[int, filelock.BaseFileLock]:
    for turn in itertools.count():
        name = SLOTS.replace("*", f"{socket.gethostname()}-{turn % slots}")
        lock = filelock.FileLock(folder / name)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            time.sleep(0.1 if turn >= slots else 0)
        else:
            break
    return turn % slots, lock
