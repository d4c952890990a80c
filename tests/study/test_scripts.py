"""The launcher of a study's jobs, on a project whose script only ends as it is told."""

import signal
from pathlib import Path

import pytest

from evosweep.study.params import read_study
from evosweep.study.training import Scripts, StudyJob

SCRIPT = """
echo "$EVOSWEEP_RUN in $DVC_STAGE"
case $3 in fails) exit 3 ;; waits) exec sleep 600 ;; esac
"""


@pytest.fixture
def jobs():
    Path("params.yaml").write_text("seeds: [0]\narms: {fails: {}, waits: {}, ends: {}, last: {}}")
    Path("pipelines").mkdir()
    Path("pipelines/run.sh").write_text(SCRIPT)
    study = read_study()
    return [StudyJob({}, (), study, trial, None) for trial in study.trials()]


def test_a_failure_stops_no_other_job_and_a_signal_stops_all(jobs):
    scripts, reasons = Scripts(2, to_logs=True), {}
    for job, reason in scripts.launch(jobs):
        reasons[job.trial.arm.name] = reason
        if job.trial.arm.name == "ends":
            scripts.stop(signal.SIGTERM)
    assert list(reasons) == ["fails", "ends", "waits"]
    log = "study/staging/logs/fails/seed-0.log"
    assert reasons["fails"] == f"failed: fails/seed-0 in train@fails-0 (see {log})"
    assert reasons["ends"] is None and reasons["waits"].startswith("interrupted: ")
