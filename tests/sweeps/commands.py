"""Tiny configs, and running `evosweep` on them in this process or in one of its own."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from trainers import climbing

from evosweep.cli.main import main
from evosweep.record.files import files_in
from evosweep.record.reader import find_runs, load_run

TOY = [
    *("env=custom", "env.factory=toy.make", "learner.hidden_sizes=[4]", "trackers=[]"),
    *("generations=2", "steps_per_generation=1", "warmup_generations=0"),
    *("fitness_episodes=2", "eval.episodes=2", "eval.every=0"),
]
ES = [*TOY, "learner=es", "learner.candidates=4", "learner.candidate_episodes=1", "devices=1"]
PPO = [
    *(*TOY, "learner=ppo", "population=4", "scheduler=pbt", "learner.epochs=1"),
    *("learner.num_envs=4", "learner.rollout_length=4", "learner.minibatch_size=8"),
]
SAC = [
    *(*TOY, "learner=sac", "population=4", "learner.num_envs=2", "learner.rollout_length=4"),
    *("learner.updates=2", "learner.batch_size=8", "learner.prefill_steps=16"),
    *("learner.buffer_size=200", "scheduler=pbt"),
]
ERL = [
    *(*TOY, "learner=erl_ga", "learner.candidates=4", "learner.warmup_steps=0"),
    *("learner.updates=2", "learner.batch_size=8", "learner.prefill_steps=16"),
    "learner.buffer_size=200",
]
# A trainer compiles nothing, so the quick tests take it where the learner does not matter.
CLIMBER = climbing.overrides("Climber", "generations=2", "trainer.workers=1", "trainer.check=false")
ENDLESS = ["generations=1000000", "checkpoint.every=1000000"]


@pytest.fixture(autouse=True)
def toy(_own_working_folder):
    shutil.copy(Path(__file__).with_name("toy.py"), ".")
    climbing.copy_toys()


def train(*arguments):
    return main(["train", *arguments])


@contextlib.contextmanager
def started(*arguments, log="log", prefix=(), **variables):
    """`evosweep train` as a terminal would start it, in a process group of its own."""
    command = [*prefix, sys.executable, "-m", "evosweep", "train", *arguments]
    env = {k: str(v) for k, v in (os.environ | variables).items() if v is not None}
    with Path(log).open("w") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=env, start_new_session=True
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(f"--- {log}\n{Path(log).read_text()}")


def wait_until(condition, process, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, "the process has ended"
        assert time.monotonic() < deadline, "the wait is over"
        time.sleep(0.05)


def training(count=1):
    """A condition: that many runs have recorded a generation."""
    return lambda: len(list(Path().glob("runs/**/members.parquet"))) >= count


def runs(folder="runs"):
    return [load_run(path) for path in find_runs([folder])]


def results(folder):
    """The files that the same config always gives."""
    files = [path for path in Path(folder).glob("*.parquet") if path.stem != "timings"]
    files += [Path(folder, "summary.json"), *files_in(Path(folder, "policy")).values()]
    return {path.name: path.read_bytes() for path in files}


def table(text):
    """The rows of the table in the text, by column."""
    lines = text.splitlines()
    top = next(index for index, line in enumerate(lines) if re.match(r"(job|run)  ", line))
    columns = list(re.finditer(r"\S+(?: \S+)*", lines[top]))
    ends = [column.start() for column in columns[1:]] + [None]
    return [
        {c[0]: line[c.start() : end].strip() for c, end in zip(columns, ends, strict=True)}
        for line in lines[top + 1 :]
        if "  " in line
    ]


def column(text, name):
    return [row[name] for row in table(text)]


def attempts(run):
    return [(attempt["resumed_from"], attempt["status"]) for attempt in run.manifest["attempts"]]
