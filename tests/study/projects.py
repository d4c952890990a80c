"""Projects on disk, driven through the real `dvc`, `git` and `evosweep` commands."""

import compileall
import contextlib
import json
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
from evosweep.study.project import create_project

REPOSITORY = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
ODD = "é $(touch oops) 'a' \"b\"; c&d #1"
"""A name that does harm wherever it is not quoted."""

STEPS_PER_GENERATION = 4 * (3 + 2 * 5)
"""Each of the four members trains for 3 steps, and plays two episodes of 5."""

COMMON = {
    "use": {"learner": "custom", "env": "custom", "scheduler": "pbt"},
    "env": {"factory": "tasks.toy.still"},
    "learner": {"factory": "tasks.toy.plain"},
    "space": {"rate": {"low": 0.1, "high": 1}},
    **dict(population=4, generations=4, steps_per_generation=1, warmup_generations=0),
    **dict(fitness_episodes=2, devices=1),
    "eval": {"every": 2, "episodes": 4},
}
READER = {"use": {"scheduler": "random"}, "learner": {"factory": "tasks.toy.reading"}}
PARAMS = {
    "study": ODD,
    "trackers": [],
    "seeds": [0],
    "common": COMMON,
    "arms": {"pbt": {}, ODD: READER},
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


def toy_project(to, **params):
    """What `evosweep init` makes, with a study that takes no time to train."""
    create_project(to)
    return _with_toys(Project(to), params)


def toy_checkout(to, **params):
    """The same study in a copy of this repository."""
    project = copy_checkout(to)
    project.edit("dvc.yaml", "examples", "tasks")
    compileall.compile_dir(to / "src", quiet=1)  # once, and not in the process of each stage
    return _with_toys(project, params)


def _with_toys(project, params):
    tasks = project.root / "tasks"
    tasks.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("toy.py"), tasks)
    (tasks / "peak.json").write_text("50")
    YAML().dump(PARAMS | params, project.root / "params.yaml")
    return project


def starts(run):
    """The generation after which each attempt began."""
    return [attempt["resumed_from"] for attempt in run.manifest["attempts"]]


def _birth(run):
    """A copy of a run has the same, whatever its name and id."""
    return run.manifest["attempts"][0]["started"]


def _work_since(earlier, run):
    """Told from the records alone, so that it does not rest on what the stages say."""
    same = [old for old in earlier if _birth(old) == _birth(run)]
    if not same:
        return "trained"
    if any(old.manifest["attempts"] == run.manifest["attempts"] for old in same):
        return None
    longest = max(old.summary["generations"] for old in same)
    return "continued" if run.summary["generations"] > longest else "scored"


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
        """Returns the stages that ran, other than `compose`, which always does."""
        output = self.run("dvc", "repro", *arguments, **variables)
        return set(re.findall(r"^Running stage '(.*)':$", output, re.MULTILINE)) - {"compose"}

    def work(self, *arguments, **variables):
        """Reproduces, and returns which runs were trained, continued or scored."""
        return self.work_of(lambda: self.repro(*arguments, **variables))

    def work_of(self, command):
        earlier = list(self.records().values())
        command()
        work = {name: _work_since(earlier, run) for name, run in self.records().items()}
        return {name: done for name, done in work.items() if done}

    def plan(self, **variables):
        rows = json.loads(self.run("evosweep", "study", "plan", "--json", **variables))
        return {row["run"]: (row["action"], row["why"]) for row in rows}

    def records(self):
        top = self.root / "study/runs"
        folders = (file.parent for file in top.rglob("manifest.json"))
        return {folder.relative_to(top).as_posix(): load_run(folder) for folder in folders}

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


def code_blocks(page, heading="", language="sh"):
    """The code that a page of the docs shows, from this heading on."""
    text = (REPOSITORY / "docs" / page).read_text()
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text[text.index(heading) :])
