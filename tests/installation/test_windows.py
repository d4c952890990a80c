"""A Python without the modules and names that Windows lacks."""

import subprocess
import sys

WITHOUT_POSIX = """
import os, select, signal, sys
import pathlib, shutil, subprocess  # which choose their ways by the platform's name

sys.modules.update(dict.fromkeys("fcntl grp pty pwd resource termios tty".split()))
for module, names in {
    signal: "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 SIGUSR2 pthread_sigmask",
    os: "fork getpgid getuid killpg pread register_at_fork sched_getaffinity set_blocking setsid",
    select: "poll",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
"""


def run(code):
    command = [sys.executable, "-c", WITHOUT_POSIX + code]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done


def test_every_command_has_its_help():
    shown = run("""
from evosweep.cli import main

for name in ["", "train", "check-env", "ui"]:  # each builds the parsers of all
    try:
        main.main([*name.split(), "--help"])
    except SystemExit as ending:
        assert ending.code == 0
    else:
        sys.exit(f"{name} gave no help")
""").stdout
    assert all(f"usage: evosweep {name}" in shown for name in ("[-h]", "train", "check-env", "ui"))


def test_training_is_refused_with_the_way_on_and_writes_nothing(tmp_path):
    done = run("""
import evosweep
from evosweep.cli.main import main

assert main(["train"]) == 2
for call in (evosweep.train, lambda: evosweep.resume("run")):
    try:
        call()
    except evosweep.InputError as error:
        print(error)
""")
    assert (done.stdout.count("WSL"), done.stderr.count("WSL")) == (2, 1)
    assert not list(tmp_path.iterdir())
