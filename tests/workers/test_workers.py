"""Real worker processes, whose object is the module `ERRANDS`."""

import os
import signal
import subprocess
import sys
import time
from functools import partial
from importlib import import_module
from pathlib import Path

import psutil
import pytest

from evosweep.workers import Failure
from evosweep.workers.local import LocalWorker
from evosweep.workers.shares import Share, cores

ERRANDS = """
import ctypes, os, subprocess, time

def whereabouts():
    return sorted(os.sched_getaffinity(0)), dict(os.environ)

def divide(a, b):
    return a / b

def dawdle():
    time.sleep(600)

def leave():
    os._exit(3)

def break_memory():
    ctypes.string_at(0)

def start_child():
    return os.getpid(), subprocess.Popen(["sleep", "600"]).pid

def owner_lost():
    open("told", "w").close()
    time.sleep(600)

def hold_interpreter():
    open("holding", "w").close()
    ctypes.PyDLL(None).sleep(600)
"""

OWNER = """
import functools, importlib
from evosweep.workers import local, shares

with local.scratch_folder() as folder:
    make = functools.partial(importlib.import_module, "errands")
    worker = local.LocalWorker(make, shares.Share())
    worker.wait_until_ready()
    print(folder, *worker.call("start_child"), flush=True)
    worker.call("hold_interpreter")
"""

GRACIOUS_OWNER = """
import functools, importlib, os
from evosweep.workers import local, shares

make = functools.partial(importlib.import_module, "errands")
worker = local.LocalWorker(make, shares.Share(), grace=3)
worker.wait_until_ready()
print(*worker.call("start_child"), flush=True)
os._exit(1)
"""


@pytest.fixture
def start(monkeypatch):
    Path("errands.py").write_text(ERRANDS)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    workers = []

    def started(share=Share()):  # noqa: B008
        workers.append(LocalWorker(partial(import_module, "errands"), share))
        workers[-1].wait_until_ready()
        return workers[-1]

    yield started
    for worker in workers:
        worker.close()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the wait is over"
        time.sleep(0.02)


def has_ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_worker_keeps_to_its_share_and_outlasts_exceptions_and_a_clusters_signals(start):
    worker = start(Share(cores()[-1:], ["5"]))
    own_cores, variables = worker.call("whereabouts")
    assert own_cores == cores()[-1:]
    assert (variables["CUDA_VISIBLE_DEVICES"], variables["OMP_NUM_THREADS"]) == ("5", "1")

    with pytest.raises(Failure, match=r"(?s)errands.py.*in divide.*\nZeroDivisionError") as raised:
        worker.call("divide", 1, 0)
    assert "serving.py" not in str(raised.value)

    pid, child = worker.call("start_child")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        os.kill(pid, number)
    assert worker.call("divide", 1, 4) == 0.25

    worker.close()
    assert not worker.is_alive
    eventually(lambda: has_ended(pid) and has_ended(child))


def test_a_lower_count_of_threads_holds(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setenv("MKL_NUM_THREADS", "64")
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    assert Share(range(4)).variables() == {
        "OMP_NUM_THREADS": "2",
        "MKL_NUM_THREADS": "4",
        "OPENBLAS_NUM_THREADS": "2",
    }


@pytest.mark.parametrize(
    ("errand", "seconds", "told"),
    [
        ("dawdle", 0.5, "in dawdle\nTimeout: the call did not return within 0.5 s"),
        ("leave", None, "Crash: the worker's process exited with status 3"),
        ("break_memory", None, r"(?s)in break_memory\n.*Crash: .* signal 11"),
    ],
)
def test_a_lost_worker_tells_why_and_where(start, errand, seconds, told):
    worker = start()
    _, child = worker.call("start_child")
    with pytest.raises(Failure, match=told):
        worker.call(errand, seconds=seconds)
    assert not worker.is_alive
    eventually(lambda: has_ended(child))


def test_nothing_outlives_an_owner_that_is_killed_outright(start):
    with subprocess.Popen(
        [sys.executable, "-c", OWNER], stdout=subprocess.PIPE, text=True
    ) as owner:
        try:
            folder, worker, child = owner.stdout.readline().split()
            eventually(Path("holding").exists)
            assert Path(folder).exists() and not has_ended(worker) and not has_ended(child)
        finally:
            owner.kill()
    eventually(lambda: has_ended(worker) and has_ended(child) and not Path(folder).exists())


@pytest.mark.slow
def test_a_worker_with_grace_learns_of_its_owners_death_and_is_ended_if_it_hangs(start):
    with subprocess.Popen([sys.executable, "-c", GRACIOUS_OWNER], stdout=subprocess.PIPE) as owner:
        worker, child = owner.stdout.readline().split()
    eventually(lambda: has_ended(worker) and has_ended(child))
    assert Path("told").exists()
