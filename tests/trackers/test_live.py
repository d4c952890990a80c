"""Tracking beside training, with real worker processes, and what goes wrong around it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from trackers.records import Training
from trackers.servers import eventually, free_port, serving
from trackers.stores import both, mlflow_runs, wandb_logs, wandb_runs

from evosweep import RunError
from evosweep.cli.main import main
from evosweep.record.files import locked
from evosweep.trackers import live
from evosweep.trackers.mirror import sync

BOTH = ["mlflow", "wandb"]
RUN = Path("run")
EVOSWEEP = [sys.executable, "-m", "evosweep"]

TRAINING = """
import sys, time
from pathlib import Path
from evosweep.record.files import locked
from evosweep.trackers.live import tracking
from trackers.records import Training

with locked(Path("run")):
    training = Training("run", generations=8, trackers=sys.argv[1:])
    with tracking(Path("run")):
        training.advance(3).advance(5, checkpoint=False)
        print(flush=True)
        time.sleep(600)
"""


def start_training(*trackers):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-c", TRAINING, *trackers]
    process = psutil.Popen(command, env=environment, stdout=subprocess.PIPE)
    process.stdout.readline()
    return process


def have_ended(processes):
    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))


def generations_in_mlflow():
    return [stored.generations for stored in mlflow_runs()]


def test_without_trackers_nothing_is_started_or_imported():
    Training(RUN)
    code = """
import sys, pathlib
from evosweep.trackers import live, mirror
with live.tracking(pathlib.Path("run")) as places:
    mirror.tracker_names()
print(places, {"jax", "mlflow", "wandb", "pandas", "numpy"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "{} set()\n"
    assert list(Path().iterdir()) == [RUN]


def test_trackers_follow_the_checkpoints_report_the_ending_and_leave_no_temporary_files(
    store, monkeypatch
):
    (temporary := Path("tmp").absolute()).mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    Path("mlflow.py").write_text("raise SystemExit('a script of the user')")
    with locked(RUN), pytest.raises(ZeroDivisionError):
        training = Training(RUN, trackers=BOTH, generations=9)
        with live.tracking(RUN) as places:
            training.advance(2).advance(4, checkpoint=False)
            eventually(lambda: [stored.generations for stored in mlflow_runs()] == [[1, 2]])
            assert mlflow_runs()[0].status == "running"
            eventually(lambda: "figures/hp.lr.png" in mlflow_runs()[0].files)
            training.recorder.stop("failed", "division by zero")
            raise ZeroDivisionError

    assert [(stored.status, stored.generations) for stored in both()] == [
        ("failed", [1, 2, 3, 4])
    ] * 2
    assert "evosweep ui" in places["mlflow"]
    assert "offline" in places["wandb"]
    assert len(wandb_logs()) == 1
    assert [path.name for path in temporary.iterdir()] == [f"evosweep-locks-{os.getuid()}"]


@pytest.mark.slow
def test_after_kill_9_the_trackers_say_interrupted_and_their_processes_end(store):
    training = start_training(*BOTH)
    workers = training.children()
    training.kill()
    training.communicate()
    eventually(lambda: have_ended(workers))
    assert [(stored.status, stored.generations) for stored in both()] == [
        ("interrupted", [1, 2, 3])
    ] * 2


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [1.0, 1.6, 2.2, 2.6, 3.0, 3.4, 6.0])
def test_sync_completes_a_run_whose_trackers_were_killed_with_it(seconds):
    training = start_training(*BOTH)
    time.sleep(seconds)
    for process in [*training.children(recursive=True), training]:
        if process.is_running():
            process.kill()
    training.communicate()

    sync(Training(RUN, generations=8, resume_from=3).finish())
    for stored in both():
        assert (stored.status, stored.generations) == ("finished", list(range(1, 9)))


@pytest.mark.slow
def test_a_signal_to_every_process_of_the_job_loses_nothing(store):
    others = psutil.Process().children(recursive=True)
    with locked(RUN):
        training = Training(RUN, trackers=BOTH)
        with live.tracking(RUN):
            training.advance(2)
            eventually(lambda: wandb_logs() and generations_in_mlflow() == [[1, 2]])
            for process in set(psutil.Process().children(recursive=True)) - set(others):
                process.send_signal(signal.SIGTERM)
            training.advance(3).recorder.stop("interrupted", "SIGTERM")
    assert [(stored.status, stored.generations) for stored in both()] == [
        ("interrupted", [1, 2, 3])
    ] * 2


@pytest.mark.slow
def test_a_server_that_is_down_gives_warnings_without_credentials(monkeypatch, port, caplog):
    monkeypatch.setenv(
        "MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{port.getsockname()[1]}"
    )
    with locked(RUN):
        training = Training(RUN, trackers=BOTH)
        with live.tracking(RUN) as places:
            training.finish()
    with pytest.raises(RunError, match="Connection refused") as failure:
        sync(RUN)

    assert "Connection refused" in caplog.text
    assert "evosweep sync run --to mlflow" in caplog.text
    assert "hunter2" not in f"{caplog.text}{places}{failure.value}"
    assert not any(b"hunter2" in p.read_bytes() for p in Path().rglob("*") if p.is_file())
    assert wandb_runs()[0].status == "finished"


@pytest.mark.slow
def test_a_server_that_never_answers_is_given_up(monkeypatch, port, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port.getsockname()[1]}")
    monkeypatch.setattr(live, "PATIENCE_SECONDS", 0.5)
    port.listen()
    port.settimeout(90)
    with locked(RUN):
        training = Training(RUN, trackers=["mlflow"])
        with live.tracking(RUN) as places:
            connection, _ = port.accept()
            training.finish()
    connection.close()
    assert "mlflow did not finish" in caplog.text
    assert places == {"mlflow": "behind the record"}


@pytest.mark.slow
def test_a_stuck_worker_ends_by_itself_after_kill_9(monkeypatch, port):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port.getsockname()[1]}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "600")
    port.listen()
    training = start_training("mlflow")
    workers = training.children()
    training.kill()
    training.communicate()
    assert not have_ended(workers)
    eventually(lambda: have_ended(workers))


@pytest.mark.slow
def test_a_database_that_is_deleted_during_the_run_is_filled_again(store):
    with locked(RUN):
        training = Training(RUN, trackers=["mlflow"])
        with live.tracking(RUN):
            training.advance(2)
            eventually(lambda: generations_in_mlflow() == [[1, 2]])
            Path("mlflow.db").unlink()
            training.finish()
    assert generations_in_mlflow() == [[1, 2, 3, 4]]


@pytest.mark.slow
def test_a_server_that_dies_midway_is_completed_by_sync(store, monkeypatch, caplog):
    number = free_port()
    command, local = [*EVOSWEEP, "ui", "--port", str(number)], dict(os.environ)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{number}")
    with locked(RUN):
        training = Training(RUN, trackers=["mlflow"])
        with live.tracking(RUN):
            with serving(command, number, env=local):
                training.advance(2)
                eventually(lambda: generations_in_mlflow() == [[1, 2]])
            training.finish()
    assert "mlflow is behind" in caplog.text

    with serving(command, number, env=local):
        assert sync(RUN)["mlflow"].startswith(f"http://127.0.0.1:{number}/#/experiments/")
        [stored] = mlflow_runs()
    assert (stored.status, stored.generations) == ("finished", [1, 2, 3, 4])
    assert stored.files["policy/weights.safetensors"] == b"weights 4"
    assert not any(b"hunter2" in p.read_bytes() for p in Path().rglob("*") if p.is_file())


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [3, 8])
def test_jobs_that_start_at_once_on_an_empty_store_share_one_experiment(jobs):
    folders = [Training(f"run{seed}").finish() for seed in range(jobs - 1)]
    folders.append(folders[0] if jobs == 3 else Training("last").finish())
    processes = [
        subprocess.Popen([*EVOSWEEP, "sync", folder, "--to", "mlflow"]) for folder in folders
    ]
    assert [process.wait() for process in processes] == [0] * jobs

    runs = mlflow_runs()
    assert len({stored.raw.info.experiment_id for stored in runs}) == 1
    expected = [("finished", [1, 2, 3, 4])] * len(set(folders))
    assert [(stored.status, stored.generations) for stored in runs] == expected


def test_ui_says_why_it_does_not_start(monkeypatch, port, capsys):
    number = port.getsockname()[1]
    port.listen()
    assert main(["ui"]) == 2
    assert "no MLflow store" in capsys.readouterr().err

    Path("mlflow.db").touch()
    assert main(["ui", "--port", str(number)]) == 2
    assert "in use" in capsys.readouterr().err

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql+none://me:hunter2@127.0.0.1/mlflow")
    assert main(["ui", "--port", str(free_port())]) == 1
    said = capsys.readouterr().err
    assert "cannot be read" in said and "hunter2" not in said

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{number}")
    assert main(["ui"]) == 0
    assert f"Open http://127.0.0.1:{number}" in capsys.readouterr().err
