"""The script and the notebook in `examples/`, run as they are."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

import evosweep

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_script_learns_and_its_callback_ends_it():
    command = [sys.executable, EXAMPLES / "own_objects.py"]
    shown = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert shown.count("generation 1:") == 1 and "stopped by: callback" in shown
    # Doing nothing gives 20 steps at a mean distance of about 0.8.
    assert float(re.search(r"return: (\S+)", shown)[1]) > -5
    [folder] = Path("runs/default").iterdir()
    assert evosweep.load_run(folder).config["scheduler"]["name"] == "custom"


def test_the_notebook_shows_progress_summary_curves_and_comparison(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=600).execute()
    trained, plotted, evaluated, compared = (
        [output["data"] for output in cell["outputs"] if "data" in output]
        for cell in notebook.cells
        if cell.get("outputs")
    )
    bar, card = (data["text/html"] for data in trained)
    assert '<progress value="20" max="20">' in bar
    assert "finished" in card and "unseen episodes" in card and "data:image/png" in card
    assert "image/png" in plotted[0]
    # The noise in the targets has a variance of 0.09.
    assert -0.12 < float(re.search(r"'return_mean': (\S+),", evaluated[0]["text/plain"])[1]) < -0.08
    assert re.search(r"branching +2 .*random +2 ", compared[-1]["text/plain"], re.DOTALL)
    assert len(list(Path("runs/default").iterdir())) == 4
