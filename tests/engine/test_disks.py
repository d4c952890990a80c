"""Real full and read-only disks, mounted in a namespace that ends with the test's own shell."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from tiny import results, tiny

import evosweep
from evosweep import process

SCRIPT = """
mkdir disk && mount -t tmpfs -o size=4m disk disk && cp -r run disk && rm -r run
{spoil}
"$@" 2> failure.txt; echo $? > status.txt
{mend}
"$@" && cp -r disk/run run
"""
FAULTS = {
    "No space left on device": ("cat /dev/zero > disk/filler", "rm disk/filler"),
    "No space left": (
        # Room for the tables, but not for a checkpoint.
        "cat /dev/zero > disk/filler; truncate -s -32K disk/filler",
        "rm disk/filler",
    ),
    "Read-only file system": ("mount -o remount,bind,ro disk", "mount -o remount,bind,rw disk"),
}


@pytest.mark.slow
@pytest.mark.parametrize("cause", FAULTS)
def test_the_cause_is_named_and_the_same_command_completes_the_run(cause):
    overrides = tiny("ppo", "checkpoint.every=1", "learner.hidden_sizes=[32,32]")
    evosweep.train([*overrides, "generations=2", "run_dir=run"])
    spoil, mend = FAULTS[cause]
    shell = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    train = [sys.executable, "-m", "evosweep", "train", *overrides, "run_dir=disk/run"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    script = SCRIPT.format(spoil=spoil, mend=mend)
    subprocess.run([*shell, script, "sh", *train], env=environment, check=True)

    failure = Path("failure.txt").read_text()
    assert f"disk/run cannot be written: {cause}" in failure and "Traceback" not in failure
    assert Path("status.txt").read_text() == "1\n"
    assert evosweep.load_run("run").manifest["attempts"][-1]["resumed_from"] == 2
    assert results(Path("run")) == results(evosweep.train([*overrides, "run_dir=whole"]).path)


def test_writes_that_end_after_one_has_failed_print_no_traceback(monkeypatch):
    class Late:
        def __init__(self, text):
            self.text = text

        def __del__(self):
            raise RuntimeError(self.text)

    shown = []
    monkeypatch.setattr(sys, "unraisablehook", lambda error: shown.append(str(error.exc_value)))
    with process.restored():
        with pytest.raises(OSError, match="full"), process.ignoring_late_results():
            raise OSError("full")
        Late("Event loop is closed"), Late("another")
    assert shown == ["another"]
    Late("Event loop is closed")
    assert len(shown) == 2
