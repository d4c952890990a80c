"""A class from Python, wherever it was defined."""

import importlib
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import nbclient
import nbformat
import pytest
from trainers.climbing import train
from trainers.toys import Climber

import evosweep
from evosweep.core.errors import InputError

slow = pytest.mark.slow

# With no `if __name__ == "__main__"`.
SCRIPT = f"""
import evosweep
{Path(__file__).with_name("toys.py").read_text()}
print("begins")
space = {{"stride": {{"low": 0.01, "high": 0.1}}}}
run = evosweep.train(learner=Climber, space=space, generations=3, trackers=[], run_dir="run")
print("at", round(evosweep.load_trainer(run).state["x"]))
"""


def test_a_local_class_takes_its_closure_along_and_is_known_by_it():
    def scoring(bonus):
        class Lucky(Climber):
            def score(self, seed, episodes):
                return [bonus] * episodes

        return Lucky

    run = train(scoring(7), generations=1, trainer={"workers": 1})
    assert run.summary["champion"]["return_mean"] == 7
    assert evosweep.load_trainer("run", learner=scoring(7)).score(0, 1) == [7]
    with pytest.raises(InputError, match="Pass it again from Python"):
        evosweep.load_trainer("run")
    with pytest.raises(InputError, match="the learner's code has changed"):
        train(scoring(8), generations=1)
    with pytest.raises(InputError, match=r"Lucky cannot be sent to a worker process: .*lock"):
        train(scoring(threading.Lock()), run_dir="other")


@slow
def test_a_class_of_a_module_is_found_again(monkeypatch):
    shutil.copy("toys.py", "own_toys.py")
    monkeypatch.syspath_prepend(Path.cwd())
    own = importlib.import_module("own_toys")
    train(own.Climber, generations=1, trainer={"check": True})
    assert type(evosweep.load_trainer("run")).__name__ == "Climber"


@slow
def test_a_script_runs_once():
    Path("script.py").write_text(SCRIPT)
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "begins\nat 3\n"


@slow
def test_a_notebook_trains_its_own_class():
    cells = [nbformat.v4.new_code_cell(source) for source in (SCRIPT, "run")]
    nbclient.NotebookClient(nbformat.v4.new_notebook(cells=cells), timeout=600).execute()
    trained, shown = (str(cell["outputs"]) for cell in cells)
    assert "at 3" in trained and "gait walk" in shown
