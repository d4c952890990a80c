from pathlib import Path

import pytest
from study.projects import ODD
from trackers.stores import mlflow_runs

from evosweep.trackers.mirror import publish_report


@pytest.mark.slow
def test_mlflows_store_can_be_made_in_a_folder_with_quotes_in_its_name(monkeypatch):
    Path(ODD, "report").mkdir(parents=True)
    monkeypatch.chdir(ODD)
    Path("report/index.html").write_text("the page")
    publish_report(Path("report"), "a study", ["mlflow"])
    [summary] = mlflow_runs()
    assert summary.page == b"the page"
