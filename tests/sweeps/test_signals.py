import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from sweeps.commands import (
    CLIMBER,
    ENDLESS,
    ES,
    PPO,
    attempts,
    column,
    results,
    runs,
    started,
    train,
    training,
    wait_until,
)

import evosweep
from evosweep.core.errors import Interrupted
from evosweep.run import signals

slow = pytest.mark.slow


@slow
@pytest.mark.parametrize(
    ("number", "config"),
    [(signal.SIGTERM, ES), (signal.SIGINT, PPO), (signal.SIGUSR1, PPO)],
    ids=["SIGTERM", "SIGINT", "SIGUSR1"],
)
def test_a_signal_checkpoints_the_generation_and_changes_no_result(number, config):
    config = [*config, "cooldown=0"]  # which the shorter run might have begun before the signal
    with started(*config, *ENDLESS) as process:
        wait_until(training(), process)
        process.send_signal(number)
        assert process.wait(120) == 128 + number
    [run] = runs()
    reached = int(run.members["generation"].max())
    assert run.summary["status"] == "interrupted"
    assert run.summary["reason"] == f"stopped by {number.name}"
    assert run.summary["generations"] == reached
    assert "Traceback" not in Path("log").read_text()

    assert train(*config, f"generations={reached + 2}") == 0
    assert attempts(runs()[0]) == [(0, "interrupted"), (reached, "finished")]
    assert train(*config, f"generations={reached + 2}", "run_dir=straight") == 0
    assert results(run.path) == results("straight")


@slow
def test_the_trackers_hear_of_it():
    from trackers.stores import both

    with started(*PPO, *ENDLESS, "trackers=[mlflow,wandb]") as process:
        wait_until(training(), process)
        os.killpg(process.pid, signal.SIGTERM)
        assert process.wait(120) == 143
    for stored in both():
        assert stored.status == "interrupted"
        assert stored.generations == list(range(1, runs()[0].summary["generations"] + 1))


@slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("fault", ["deadlock", "spin", "stall"])
def test_a_second_signal_leaves_a_call_that_never_returns(number, fault):
    with started(*ES, f"+env.params.fault={fault}") as process:
        wait_until(Path("stalled").exists, process)
        process.send_signal(number)
        wait_until(lambda: "again to leave" in Path("log").read_text(), process)
        time.sleep(0.3)
        assert process.poll() is None
        process.send_signal(number)
        assert process.wait(60) == 128 + number
    assert runs()[0].status == "interrupted"


SWALLOWING = """
import gc, signal, time

def in_the_collector(phase, info):
    gc.callbacks.remove(in_the_collector)
    signal.raise_signal(signal.SIGINT)

def swallow():
    gc.callbacks.append(in_the_collector)
    gc.collect()
    time.sleep(600)
"""


@pytest.mark.parametrize(
    "code",
    [
        "import swallowing_import",
        "from swallowing import swallow; swallow()",
    ],
)
def test_a_ctrl_c_that_python_drops_still_ends_a_command(code):
    Path("swallowing.py").write_text(SWALLOWING)
    Path("swallowing_import.py").write_text(f"{SWALLOWING}\nswallow()")
    program = f"from evosweep.cli.main import exit_status; exit_status(lambda: exec({code!r}))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert done.returncode == 130 and done.stderr.endswith(b"interrupted\n")


@slow
@pytest.mark.parametrize("from_python", [False, True])
def test_ctrl_c_works_at_any_moment_of_the_start(from_python):
    program = f"import evosweep; t = evosweep.train; print(flush=True); t({[*ES, *ENDLESS]})"
    if not from_python:
        program = "from evosweep.cli.main import main; print(flush=True); "
        program += f"raise SystemExit(main({['train', *ES, *ENDLESS]}))"
    for seconds in np.linspace(0.05, 6, 16):
        pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
            try:
                process.stdout.readline()
                time.sleep(seconds)
                process.send_signal(signal.SIGINT)
                _, said = process.communicate(timeout=120)
            finally:
                process.kill()
        assert process.returncode == (-signal.SIGINT if from_python else 130), said
        assert from_python or b"Traceback" not in said or b"Exception ignored" in said


@slow
@pytest.mark.parametrize(
    ("launcher", "at_once", "send"),
    [
        pytest.param([], 1, lambda pid: os.killpg(pid, signal.SIGINT), id="one by one"),
        (["cluster=local"], 2, lambda pid: os.killpg(pid, signal.SIGINT)),
        (["cluster=local"], 2, lambda pid: os.kill(pid, signal.SIGTERM)),
    ],
)
def test_a_signal_stops_a_sweeps_jobs_and_starts_no_other(launcher, at_once, send):
    workers = ["hydra.launcher.n_jobs=2"] if launcher else []
    with started("-m", *ES, *ENDLESS, "seed=range(4)", *launcher, *workers) as process:
        wait_until(training(at_once), process)
        send(process.pid)
        assert process.wait(120) in (130, 143)
    expected = ["interrupted"] * at_once + ["not started"] * (4 - at_once)
    assert column(Path("log").read_text(), "status") == expected
    assert all(run.summary["generations"] == run.members["generation"].max() for run in runs())
    assert "Traceback" not in Path("log").read_text()
    assert not Path("runs/.sweeps").exists()


def test_a_callers_handler_runs_after_the_work_and_is_kept():
    events = []

    def handler(number, frame):
        events.append("handler")

    before = signal.signal(signal.SIGUSR2, handler)
    try:
        with pytest.raises(Interrupted), signals.deferred():
            signal.raise_signal(signal.SIGUSR2)
            events.append(signals.received())
        assert signal.getsignal(signal.SIGUSR2) is handler
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert events == [signal.SIGUSR2, "handler"]
    assert signals.received() == 0


def test_a_signal_may_arrive_while_the_run_asks_for_one():
    def send_after_any_call(frame, event, argument):
        if frame.f_code is signals.received.__code__ and event in ("c_return", "return"):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Interrupted), signals.deferred():
        sys.setprofile(send_after_any_call)
        try:
            signals.received()
        finally:
            sys.setprofile(None)


def test_python_can_train_in_a_thread():
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor() as pool:
        assert pool.submit(evosweep.train, CLIMBER).result().status == "finished"
