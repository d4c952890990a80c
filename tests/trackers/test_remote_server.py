"""A server with a store of its own, from which a run reaches another machine."""

import signal
import sys
from pathlib import Path

import pytest
from tiny import results, tiny
from trackers.servers import free_port, serving

import evosweep
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.core.errors import Interrupted
from evosweep.record.files import read_tree
from evosweep.run.training import train_run
from evosweep.trackers.backends.mlflow.store import connect, find_run

pytestmark = pytest.mark.slow

OVERRIDES = tiny("ppo", "trackers=[mlflow]", "champion.history=true")


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--port", str(port)]
    command += ["--host", "127.0.0.1", "--backend-store-uri", "sqlite:///server.db"]
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    with serving(command, port, cwd=tmp_path_factory.mktemp("server")):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        yield


def download(run_id, folder):
    Path(folder).mkdir()
    with connect() as client:
        info = find_run(client, run_id).info
        assert info.artifact_uri.startswith("mlflow-artifacts:")
        return Path(client.download_artifacts(info.run_id, "", folder))


def resume(folder, generations):
    assert main(["resume", str(folder), f"generations={generations}"]) == 0
    return evosweep.load_run(folder).manifest["attempts"][-1]["resumed_from"]


def test_a_downloaded_run_is_evaluated_exported_and_resumed(server):
    signals = iter([0, 0, signal.SIGTERM])  # asked before the start, and after each generation
    with pytest.raises(Interrupted):
        train_run(compose([*OVERRIDES, "run_dir=here"]), stop=lambda: next(signals))
    run_id = evosweep.load_run("here").manifest["run_id"]
    assert resume(download(run_id, "interrupted"), generations=4) == 2

    finished = download(run_id, "finished")
    assert results(finished) == results(Path("interrupted"))
    assert sorted(path.name for path in (finished / "checkpoints").iterdir()) == ["3", "4"]
    assert read_tree(finished / "policies") == read_tree(Path("interrupted/policies")) != {}
    assert main(["evaluate", str(finished)]) == 0
    assert main(["export", str(finished), "--out", "exported"]) == 0

    assert resume(finished, generations=6) == 3
    run_id = evosweep.load_run(finished).manifest["run_id"]
    unbroken = evosweep.train([*OVERRIDES, "generations=6", "trackers=[]"])
    assert results(download(run_id, "continued")) == results(unbroken.path)
    assert not Path("mlartifacts").exists() and not Path("mlflow.db").exists()
