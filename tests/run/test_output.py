import os
import subprocess
import sys

import yaml


def test_a_command_prints_text_that_the_locale_cannot_encode():
    command = [sys.executable, "-m", "evosweep", "train", "study=café→", "--cfg", "job"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert yaml.safe_load(printed.decode())["study"] == "café→"
