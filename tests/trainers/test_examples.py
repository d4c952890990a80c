"""The trainers in `examples/`, with the commands that their docstrings give.

PyTorch and Stable-Baselines3 are no dependencies. `make test-all` installs them.
"""

import ast
import shlex
import shutil
from pathlib import Path

import pytest
from trainers.climbing import results

import evosweep
from evosweep.cli.main import main

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def train(example, *more):
    Path("examples").mkdir(exist_ok=True)
    source = Path(shutil.copy(EXAMPLES / f"{example}.py", "examples")).read_text()
    assert len(source.splitlines()) < 60
    command = ast.get_docstring(ast.parse(source)).partition("\nevosweep ")[2]
    assert main([*shlex.split(command), "trackers=[]", "run_dir=run", *more]) == 0
    return evosweep.load_run("run")


def test_pytorch_learns_the_digits_and_resumes_to_the_same_bytes(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    run = train("torch_digits", "population=8", "trainer.workers=2")
    assert run.manifest["attempts"][0]["exact"]
    # Guessing gives 0.1.
    assert run.summary["champion"]["return_mean"] > 0.88
    assert evosweep.load_trainer(run).score(0, 100).mean() > 0.88

    for generations in (7, 30):
        again = "run_dir=resumed", f"generations={generations}", "trainer.workers=1"
        train("torch_digits", "population=8", *again)
    assert results("resumed") == results("run")


def test_stable_baselines_learns_cartpole(messages):
    run = train("sb3_cartpole")
    assert "two results" not in messages.text and "could not be checked" not in messages.text
    # A random policy lasts about 22 steps, and the first version of the task is solved at 195.
    assert run.summary["champion"]["return_mean"] > 195
    assert run.summary["env_steps"] == 4 * 8 * 2048
