"""Projects on disk, driven through the real `dvc`, `git` and `evosweep` commands."""

import compileall
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

from evosweep.record.reader import load_run

REPOSITORY = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
ODD = "é $(touch oops) 'a' \"b\"; c&d #1"
"""A name that does harm wherever it is not quoted."""

COMMON = {
    "use": {"learner": "es", "env": "custom"},
    "env": {"factory": "examples.toy_envs.reach"},
    "learner": {"candidates": 4, "hidden_sizes": [4]},
    **dict(population=4, generations=4, steps_per_generation=1, fitness_episodes=2, devices=1),
    "eval": {"every": 0, "episodes": 4},
}
PARAMS = {
    "study": ODD,
    "trackers": [],
    "seeds": [0],
    "common": COMMON,
    "arms": {"pbt": {"use": {"scheduler": "pbt"}}, ODD: {"use": {"scheduler": "random"}}},
    "replays": {},
}
_GIT = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "test"), ("EMAIL", "test@example.org"))
}


def copy_checkout(to):
    """What git would give, with the changes that are not committed yet."""
    to.mkdir(parents=True)
    for name in ("conf", "src", "examples", "pipelines"):
        shutil.copytree(REPOSITORY / name, to / name)
    (to / ".dvc").mkdir()
    for name in (
        *(".dvc/config", ".dvc/.gitignore", ".dvcignore", ".gitignore", "dvc.yaml", "params.yaml"),
        *("Makefile", "README.md", "pyproject.toml", "requirements.lock"),
    ):
        shutil.copy(REPOSITORY / name, to / name)
    return Project(to)


def toy_checkout(to, **params):
    """The checkout, with a study that takes no time to train."""
    project = copy_checkout(to)
    shutil.copy(REPOSITORY / "tests/toy_envs.py", to / "examples")
    YAML().dump(PARAMS | params, to / "params.yaml")
    compileall.compile_dir(to / "src", quiet=1)  # once, and not in the process of each stage
    return project


@dataclass
class Project:
    root: Path
    path: str = f"{BIN}{os.pathsep}{os.environ['PATH']}"

    def environment(self, **variables):
        own = {"PATH": self.path, "DVC_SITE_CACHE_DIR": str(self.root.parent / "dvc-site-cache")}
        return os.environ | _GIT | own | variables

    def run(self, *command, status=0, seconds=900, **variables):
        """Returns standard output, followed by standard error if the command is to fail."""
        done = subprocess.run(
            command,
            cwd=self.root,
            env=self.environment(**variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=seconds,
            check=False,
        )
        print("$", *command, f"\n{done.stdout}{done.stderr}")
        assert done.returncode == status
        return done.stdout + (done.stderr if status else "")

    def repro(self, *arguments, **variables):
        """Returns the stages that ran."""
        output = self.run("dvc", "repro", *arguments, **variables)
        return set(re.findall(r"^Running stage '(.*)':$", output, re.MULTILINE))

    def trains(self, *arguments, **variables):
        """Reproduces, and returns the runs that were trained."""
        stages = (stage.partition("@") for stage in self.repro(*arguments, **variables))
        return {run for kind, _, run in stages if kind in ("train", "replay")}

    def kill_repro_when(self, condition, *arguments):
        command, deadline = ["dvc", "repro", *arguments], time.monotonic() + 240
        process = subprocess.Popen(
            command, cwd=self.root, env=self.environment(), start_new_session=True
        )
        try:
            while not condition():
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def commit(self):
        self.run("git", "init", "--quiet")
        self.run("git", "add", "--all")
        self.run("git", "-c", "commit.gpgsign=false", "commit", "--quiet", "--message", "Save")

    def copy(self, to):
        return Project(Path(shutil.copytree(self.root, to, symlinks=True)), self.path)

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    @contextlib.contextmanager
    def params(self):
        params = YAML().load(self.root / "params.yaml")
        yield params
        YAML().dump(params, self.root / "params.yaml")

    def folder(self, arm, seed=0):
        return self.root / "study" / "runs" / arm / f"seed-{seed}"

    def record(self, arm, seed=0):
        return load_run(self.folder(arm, seed))


def shell_blocks(page, heading=""):
    """The commands that a page of the docs shows, from this heading on."""
    text = (REPOSITORY / "docs" / page).read_text()
    return re.findall(r"^```sh\n(.*?)^```", text[text.index(heading) :], re.MULTILINE | re.DOTALL)
