"""Which GPUs a process could use, found without JAX, which would take their memory."""

import contextlib
import itertools
import os
import re
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

import psutil

_DRIVER = "/dev/nvidia", "/dev/dxg"  # the latter in WSL


def usable() -> list[str]:
    """Their names for `CUDA_VISIBLE_DEVICES`, or none if JAX would not use them."""
    platforms = os.environ.get("JAX_PLATFORMS") or "gpu"
    plugins = " ".join(plugin.name for plugin in metadata.entry_points(group="jax_plugins"))
    if not (re.search("gpu|cuda|rocm", platforms) and re.search("cuda|rocm", plugins)):
        return []
    return present()


def present() -> list[str]:
    """Those that any library could use."""
    return visible() if "CUDA_VISIBLE_DEVICES" in os.environ else _installed()


def visible() -> list[str]:
    """Those that `CUDA_VISIBLE_DEVICES` names. CUDA stops at the first name that is not valid."""
    names = map(str.strip, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))
    return list(itertools.takewhile(re.compile(r"\d+|(GPU|MIG)-.+").fullmatch, names))


def is_used_by(pid: int) -> bool:
    """Whether a process or any of its children has started CUDA, which opens the driver's files."""
    for each in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
        for file in Path(f"/proc/{each.pid}/fd").glob("*"):
            with contextlib.suppress(OSError):  # closed just now
                if str(file.readlink()).startswith(_DRIVER):
                    return True
    return False


def _installed() -> list[str]:
    if shutil.which("nvidia-smi") is None:
        return []
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout.split() if done.returncode == 0 else []
