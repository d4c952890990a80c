"""Run folders that earlier versions wrote. They never change: a new format gets new ones."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from trackers.stores import both

import evosweep
from evosweep.cli.main import main
from evosweep.record.layout import FORMAT_VERSION

HERE = Path(__file__).parent
FOLDERS = sorted(str(path.relative_to(HERE)) for path in HERE.glob("format_*/*"))


@pytest.fixture(params=FOLDERS)
def stored(request):
    """A copy in `run`. Its `overrides.txt` holds the command that made it."""
    return evosweep.load_run(shutil.copytree(HERE / request.param, "run"))


def test_each_format_has_a_run_of_each_family():
    versions, families = range(1, FORMAT_VERSION + 1), ("erl_ga", "ppo", "sac")
    assert {f"format_{n}/{family}" for n in versions for family in families} <= set(FOLDERS)


def test_it_opens(stored):
    assert stored.status == "finished"
    assert len(stored.members) == 2 * stored.config["population"]
    pd.testing.assert_frame_equal(stored.schedule(), pd.read_parquet("run/schedule.parquet"))


def test_its_policy_acts_as_it_did_and_exports(stored):
    acted = json.loads(Path("run/actions.json").read_text())
    obs = np.array(acted["obs"], "f4")
    np.testing.assert_allclose(evosweep.load_policy("run").act(obs)[0], acted["action"], atol=1e-5)
    assert main(["export", "run", "--out", "out"]) == 0
    [exported] = onnxruntime.InferenceSession("out/policy.onnx").run(["action"], {"obs": obs})
    np.testing.assert_allclose(exported, acted["action"], atol=1e-5)


@pytest.mark.slow
def test_it_evaluates_reports_and_syncs(stored, capsys):
    assert main(["evaluate", "run", "--episodes", "2000", "--json"]) == 0
    champion, scored = stored.summary["champion"], json.loads(capsys.readouterr().out)
    assert abs(scored["return_mean"] - champion["return_mean"]) < 4 * champion["return_stderr"]

    assert main(["report", "run", "--out", "report"]) == 0
    shown = re.search(r"unseen episodes</dt>\s*<dd>(\S+)", Path("report/index.html").read_text())
    assert float(shown[1]) == pytest.approx(champion["return_mean"], rel=1e-3)

    assert main(["sync", "run", "--to", "mlflow", "--to", "wandb"]) == 0
    assert [tracker.generations for tracker in both()] == [[1, 2]] * 2


def test_it_resumes_from_its_own_config(stored):
    before = stored.members
    run = evosweep.resume("run", generations=3)
    assert run.manifest["attempts"][-1]["resumed_from"] == 2
    pd.testing.assert_frame_equal(run.members.query("generation <= 2")[before.columns], before)
    assert np.isfinite(run.members.query("generation == 3")["fitness"]).all()


@pytest.mark.parametrize(
    "command",
    [
        "evaluate run",
        "report run --out out",
        "sync run",
        "export run --out out",
        "train run_dir=run",
        "resume run",
    ],
)
def test_a_newer_format_is_refused(command, capsys):
    shutil.copytree(HERE / FOLDERS[0], "run")
    for file in (Path("run/manifest.json"), Path("run/policy/policy.json")):
        newer = json.loads(file.read_text()) | {"format_version": FORMAT_VERSION + 1}
        file.write_text(json.dumps(newer))
    assert main(command.split()) == 2
    assert "Upgrade evosweep" in capsys.readouterr().err
