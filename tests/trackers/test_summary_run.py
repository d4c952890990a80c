import shutil
from pathlib import Path

import pytest
from trackers.records import report
from trackers.stores import both, mlflow_runs, wandb_logs, wandb_runs

from evosweep import InputError
from evosweep.cli.main import main
from evosweep.trackers.environment import ID_FILE
from evosweep.trackers.mirror import publish_report

pytestmark = pytest.mark.usefixtures("store")


def test_a_report_is_the_summary_run_of_its_study_and_is_published_once():
    folder = report({"pbt": {"mean": -150.25, "low": None}, "note": "text"})
    publish_report(folder, "a study")
    first = mlflow_runs()[0].raw.info.run_id
    publish_report(folder, "a study")

    in_mlflow, in_wandb = both()
    assert (in_mlflow.raw.info.run_id, len(wandb_logs())) == (first, 1)
    assert in_mlflow.latest == {"pbt/mean": -150.25}
    assert in_wandb.latest["pbt/mean"] == -150.25
    assert in_wandb.latest["figures/curves"]["_type"] == "image-file"
    for stored in (in_mlflow, in_wandb):
        assert (stored.study, stored.status) == ("a study", "finished")
        assert stored.tables["comparison"]["data"] == [["NA", 0.3], ["pbt", None]]
        assert stored.page == b"<h1>Report</h1>"
        assert "report/figures/curves.png" in stored.files


@pytest.mark.slow
def test_the_latest_report_replaces_the_others_even_if_it_was_published_before():
    for metrics in ({"pbt": 1}, {"pbt": 2, "random": 3}, {"pbt": 1}):
        publish_report(report(metrics), "a study")
    in_mlflow, in_wandb = both()
    assert in_mlflow.latest == {"pbt": 1}
    assert in_wandb.latest["pbt"] == 1


@pytest.mark.slow
def test_projects_that_share_the_trackers_keep_their_summaries(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("WANDB_DIR", str(tmp_path))
    assert main(["init", "mine"]) == 0
    shutil.copytree("mine", "clone")
    Path("theirs").mkdir()  # from before `init` gave an identity
    for name in ("mine", "theirs", "clone"):
        monkeypatch.chdir(tmp_path / name)
        publish_report(report({name: 1}), "hover")

    assert sorted(name for run in mlflow_runs() for name in run.latest) == ["clone", "theirs"]
    assert len(wandb_runs(tmp_path)) == 2
    assert (tmp_path / "theirs" / ID_FILE).exists()


def test_a_damaged_identity_is_named():
    Path(ID_FILE).write_text("<<<<<<< HEAD")
    with pytest.raises(InputError, match=r"\.evosweep-id holds no id"):
        publish_report(report({}), "a study")


def test_a_folder_that_is_no_report_is_refused():
    with pytest.raises(InputError, match=r"no index\.html"):
        publish_report(Path(), "a study")
