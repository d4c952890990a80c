"""Four virtual CPU devices, no telemetry, and a working folder of its own for each test."""

import gc
import logging
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import settings

from evosweep import process

MAPPINGS = Path("/proc/self/maps")

os.environ.update(
    JAX_PLATFORMS="cpu",
    JAX_NUM_CPU_DEVICES="4",
    DVC_NO_ANALYTICS="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    RAY_USAGE_STATS_ENABLED="0",
    WANDB_ERROR_REPORTING="false",
    WANDB_MODE="offline",
)
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(Path(tempfile.gettempdir()) / f"evosweep-tests-{os.getuid()}")
)
os.environ["XDG_STATE_HOME"] = os.environ["JAX_COMPILATION_CACHE_DIR"] + "-state"
for name in ("MLFLOW_TRACKING_URI", "DVC_ROOT", "DVC_STAGE", "DVC_EXP_NAME", "WANDB_DIR"):
    os.environ.pop(name, None)

process.collect_garbage_rarely()
# A shell's background job ignores Ctrl-C, and would pass that on to the commands under test.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    """Loaded modules count as the user's code, to be hashed and sent to workers with each run."""
    for name, module in list(sys.modules.items()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        if file.name.startswith("test_") and file.is_relative_to(Path(__file__).parent):
            del sys.modules[name]


@pytest.fixture(autouse=True, scope="module")
def _only_this_test_module(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, request.module.__name__, request.module)
        yield


@pytest.fixture(autouse=True)
def _own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # to which finding a factory adds that folder


@pytest.fixture(autouse=True)
def _room_for_compiled_code():
    """Linux allows a process 65,530 mappings, and a run's kernels take thousands.

    Counting them takes longer than most tests, so it follows only those that may have compiled.
    """
    start = time.monotonic()
    yield
    was_long = time.monotonic() - start > 0.5
    if was_long and MAPPINGS.exists() and MAPPINGS.read_bytes().count(b"\n") > 40_000:
        sys.modules["jax"].clear_caches()
        gc.collect()


@pytest.fixture
def messages(caplog):
    """What the package logs, which it keeps from the root logger."""
    logger = logging.getLogger("evosweep")
    logger.addHandler(caplog.handler)
    with caplog.at_level(logging.INFO, logger="evosweep"):
        yield caplog
    logger.removeHandler(caplog.handler)
