import contextlib
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

from toy_learners import ADDING

import evosweep

PACE = r"best -?[\d.]+  mean -?[\d.]+  [\d,]+ steps/s  \d:\d\d:\d\d left"


def test_a_log_gets_plain_lines_and_a_summary(messages):
    run = evosweep.train([*ADDING, "population=6", "devices=auto"])
    lines = "\n".join(dict.fromkeys(messages.messages))
    assert "Using 3 of 4 cpu device(s), the most that divide" in lines
    assert re.search(f"generation 4/4  {PACE}", lines)
    assert f"return {run.summary['champion']['return_mean']:.5g}" in lines
    assert f"evosweep report {run.path}" in lines and "\x1b" not in lines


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
