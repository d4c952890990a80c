"""Stores a sample of each kind of run in today's format: `python tests/stored/make_samples.py`.

Run it once for a new format, since samples never change. Each repeats the command and the user's
code of an earlier sample.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import evosweep
from evosweep.record.layout import FORMAT_VERSION, LOCK

HERE = Path(__file__).resolve().parent
MODELS = (
    *("format_1/ppo", "format_1/sac", "format_1/erl_ga"),
    *("release_0.2/simulator", "release_0.2/trainer", "release_0.2/network"),
    "format_2/grown",
)


def make(model: Path, sample: Path) -> None:
    """Works in an empty folder, so that the record names no path and no repository."""
    socket.gethostname = lambda: "localhost"
    own = [shutil.copy(file, ".") for file in model.glob("own.py")]
    run = evosweep.train((model / "overrides.txt").read_text().split())
    if (model / "actions.json").exists():
        obs = json.loads((model / "actions.json").read_text())["obs"]
        action, _ = evosweep.load_policy(run, trust=True).act(np.array(obs, "f4"))
        acted = {"obs": obs, "action": np.asarray(action).tolist()}
        (run.path / "actions.json").write_text(json.dumps(acted) + "\n")
    for file in (*own, model / "overrides.txt"):
        shutil.copy(file, run.path)
    for note in run.path.rglob("commit_success.txt"):  # in which Orbax names its folder
        note.write_text(note.read_text().replace(f"{Path.cwd()}{os.sep}", ""))
    shutil.copytree(run.path, sample, ignore=shutil.ignore_patterns(LOCK))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        make(*map(Path, sys.argv[1:]))
        sys.exit()
    for model in (HERE / name for name in MODELS):
        sample = HERE / f"format_{FORMAT_VERSION}" / model.name
        if not sample.exists():
            with tempfile.TemporaryDirectory() as folder:
                command = [sys.executable, HERE / "make_samples.py", model, sample]
                on_cpu = os.environ | {"JAX_PLATFORMS": "cpu"}
                subprocess.run(command, cwd=folder, env=on_cpu, check=True)
