import contextlib
import os
import pty
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from tiny import slow_if, tiny
from toy_learners import ADDING

import evosweep
from evosweep.run.messages import working

PACE = r"best -?[\d.]+  mean -?[\d.]+  [\d,]+ steps/s  \d:\d\d:\d\d left"


def test_a_log_gets_plain_lines_and_a_summary(messages):
    run = evosweep.train([*ADDING, "population=6", "devices=auto"])
    lines = "\n".join(dict.fromkeys(messages.messages))
    assert "Using 3 of 4 cpu device(s), the most that divide" in lines
    assert re.search(f"generation 4/4  {PACE}", lines)
    assert f"return {run.summary['champion']['return_mean']:.5g}" in lines
    assert f"evosweep report {run.path}" in lines and "\x1b" not in lines


def test_a_long_wait_says_that_it_is_working_until_it_is_over(messages, monkeypatch):
    monkeypatch.setattr("evosweep.run.messages._SECONDS_OF_SILENCE", 0.001)
    threads = set(threading.enumerate())
    with working("Compiling"):
        [telling] = set(threading.enumerate()) - threads
        while len(messages.messages) < 2:
            assert telling.is_alive()
            time.sleep(0.001)
    telling.join()
    assert re.fullmatch(r"Compiling: \d+ s so far\.", messages.messages[-1])


@pytest.mark.parametrize("learner", slow_if(["ppo", "sac"], "sac"))
@pytest.mark.slow
def test_the_opening_says_how_many_steps_a_member_and_the_run_will_take(learner, messages):
    run = evosweep.train(tiny(learner))
    said = re.search(r"trains for (\d+) env.*trains for (\d+) steps.*for (\d+)\.", messages.text)
    steps = run.members.groupby("member")["train.env_steps"]
    assert list(map(int, said.groups())) == [steps.first()[0], steps.sum()[0], steps.sum().sum()]


@pytest.mark.slow
def test_a_terminal_gets_a_bar():
    ours, theirs = pty.openpty()
    settings = {"PYTHONPATH": str(Path(__file__).parents[1]), "TERM": "xterm", "COLUMNS": "120"}
    command, shown = [sys.executable, "-m", "evosweep", "train", *ADDING], b""
    with subprocess.Popen(command, stderr=theirs, env=os.environ | settings) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # how a terminal says that its other end has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert re.search(f"━.*4/4.*{PACE}", shown.decode()) and "generation 1/4" not in shown.decode()
