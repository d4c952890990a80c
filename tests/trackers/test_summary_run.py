import json
from pathlib import Path

import pytest
from PIL import Image
from trackers.stores import both, mlflow_runs, wandb_logs

from evosweep import InputError
from evosweep.trackers.mirror import publish_report

pytestmark = pytest.mark.usefixtures("store")


def report(metrics):
    folder = Path("report")
    (folder / "figures").mkdir(parents=True, exist_ok=True)
    (folder / "index.html").write_text("<h1>Report</h1>")
    (folder / "comparison.csv").write_text("arm,mean\nNA,0.30000000000000004\npbt,\n")
    (folder / "metrics.json").write_text(json.dumps(metrics))
    Image.new("L", (8, 8)).save(folder / "figures" / "curves.png")
    return folder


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
        assert stored.tables["comparison"]["data"] == [["NA", 0.1 + 0.2], ["pbt", None]]
        assert stored.files["report/index.html"] == b"<h1>Report</h1>"
        assert "report/figures/curves.png" in stored.files


def test_the_latest_report_replaces_the_others_even_if_it_was_published_before():
    for metrics in ({"pbt": 1}, {"pbt": 2, "random": 3}, {"pbt": 1}):
        publish_report(report(metrics), "a study")
    in_mlflow, in_wandb = both()
    assert in_mlflow.latest == {"pbt": 1}
    assert in_wandb.latest["pbt"] == 1


def test_a_folder_that_is_no_report_is_refused():
    with pytest.raises(InputError, match=r"no index\.html"):
        publish_report(Path(), "a study")
